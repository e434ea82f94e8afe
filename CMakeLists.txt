cmake_minimum_required(VERSION 3.20.6...3.28.0 FATAL_ERROR)

project(TumSam)

# The Extensions Index reads these addresses as text, so they hold no variables.
set(EXTENSION_HOMEPAGE "https://github.com/TumSam/SlicerTumSam#readme")
set(EXTENSION_CATEGORY "Segmentation")
set(EXTENSION_CONTRIBUTORS "The TumSam contributors")
set(EXTENSION_DESCRIPTION "Draft contours of brain metastases on contrast-enhanced T1 MRI, and blinded reader studies that compare contours. Research software, not a medical device. The bundled models and brain template are for non-commercial research only.")
set(EXTENSION_ICONURL "https://raw.githubusercontent.com/TumSam/SlicerTumSam/main/Resources/TumSam.png")
set(EXTENSION_SCREENSHOTURLS "https://raw.githubusercontent.com/TumSam/SlicerTumSam/main/Resources/Screenshots/TumSamSlicer.png https://raw.githubusercontent.com/TumSam/SlicerTumSam/main/Resources/Screenshots/BlindCompare.png")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE")
set(EXTENSION_README_FILE "${CMAKE_CURRENT_SOURCE_DIR}/README.md")
# A dependency such as PyTorch would be installed for readers too, who need none.
set(EXTENSION_DEPENDS "NA")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(TumSamSlicer)
add_subdirectory(BlindCompare)
add_subdirectory(python_lib)

set(modules_folder "${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR}")
ctkMacroCompilePythonScript(
  TARGET_NAME TumSamScripts
  SCRIPTS
    Resources/Scripts/analyse_study.py
    Resources/Scripts/evaluate_cohort.py
    Resources/Scripts/install_packages.py
    Resources/Scripts/segment_cohort.py
  DESTINATION_DIR "${modules_folder}"
  INSTALL_DIR "${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR}"
  NO_INSTALL_SUBDIR
  )

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
