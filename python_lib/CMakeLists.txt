# The library goes beside the modules. All of it ships, so its files are found and not listed.
file(GLOB_RECURSE resources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" tumsam/*)
list(FILTER resources EXCLUDE REGEX "__pycache__|/\\.")
set(scripts ${resources})
list(FILTER scripts INCLUDE REGEX "\\.py$")
list(FILTER resources EXCLUDE REGEX "\\.py$")

set(modules_folder "${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR}")
ctkMacroCompilePythonScript(
  TARGET_NAME TumSamLibrary
  SCRIPTS ${scripts}
  RESOURCES ${resources}
  DESTINATION_DIR "${modules_folder}"
  INSTALL_DIR "${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR}"
  NO_INSTALL_SUBDIR
  )

# The first names the packages to install. The second is the licence of the code, and of SAM, which the refiner adapts.
foreach(name pyproject.toml LICENSE)
  configure_file("../${name}" "${modules_folder}/tumsam/${name}" COPYONLY)
  install(FILES "../${name}" DESTINATION "${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR}/tumsam" COMPONENT RuntimeLibraries)
endforeach()
