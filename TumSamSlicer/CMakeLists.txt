set(MODULE_NAME TumSamSlicer)

set(MODULE_PYTHON_SCRIPTS
  TumSamSlicer.py
  TumSamSlicerLib/__init__.py
  TumSamSlicerLib/drawing/__init__.py
  TumSamSlicerLib/drawing/brush.py
  TumSamSlicerLib/drawing/corrections.py
  TumSamSlicerLib/drawing/lasso.py
  TumSamSlicerLib/drawing/presenter.py
  TumSamSlicerLib/drawing/tab.py
  TumSamSlicerLib/followup/__init__.py
  TumSamSlicerLib/followup/comparison.py
  TumSamSlicerLib/followup/corrections.py
  TumSamSlicerLib/followup/new_visit.py
  TumSamSlicerLib/followup/presenter.py
  TumSamSlicerLib/followup/tab.py
  TumSamSlicerLib/followup/treated.py
  TumSamSlicerLib/followup/views.py
  TumSamSlicerLib/followup/visit_dialog.py
  TumSamSlicerLib/logic.py
  TumSamSlicerLib/panel/__init__.py
  TumSamSlicerLib/panel/export_presenter.py
  TumSamSlicerLib/panel/frame.py
  TumSamSlicerLib/panel/lesion_table.py
  TumSamSlicerLib/panel/review_presenter.py
  TumSamSlicerLib/panel/review_tab.py
  TumSamSlicerLib/parameters.py
  TumSamSlicerLib/review/__init__.py
  TumSamSlicerLib/review/added_lesions.py
  TumSamSlicerLib/review/export.py
  TumSamSlicerLib/review/lesions.py
  TumSamSlicerLib/review/locations.py
  TumSamSlicerLib/review/parts.py
  TumSamSlicerLib/review/refining.py
  TumSamSlicerLib/review/sending.py
  TumSamSlicerLib/review/three_d.py
  TumSamSlicerLib/scene/__init__.py
  TumSamSlicerLib/scene/changes.py
  TumSamSlicerLib/scene/irregular_series.py
  TumSamSlicerLib/scene/markups.py
  TumSamSlicerLib/scene/own_scan.py
  TumSamSlicerLib/scene/results.py
  TumSamSlicerLib/scene/scan_file.py
  TumSamSlicerLib/scene/scan_identity.py
  TumSamSlicerLib/scene/scan_transforms.py
  TumSamSlicerLib/scene/segments.py
  TumSamSlicerLib/scene/views.py
  TumSamSlicerLib/scene/window.py
  TumSamSlicerLib/self_test.py
  TumSamSlicerLib/setup/__init__.py
  TumSamSlicerLib/setup/models.py
  TumSamSlicerLib/setup/presenter.py
  TumSamSlicerLib/setup/sample.py
  TumSamSlicerLib/setup/tab.py
  TumSamSlicerLib/targets/__init__.py
  TumSamSlicerLib/targets/checkerboard.py
  TumSamSlicerLib/targets/logic.py
  TumSamSlicerLib/targets/presenter.py
  TumSamSlicerLib/targets/tab.py
  TumSamSlicerLib/targets/view.py
  TumSamSlicerLib/wording.py
  TumSamSlicerLib/worklist/__init__.py
  TumSamSlicerLib/worklist/cases.py
  TumSamSlicerLib/worklist/presenter.py
  TumSamSlicerLib/worklist/tab.py
  TumSamSlicerLib/workspace.py
  )

set(MODULE_PYTHON_RESOURCES
  Resources/Icons/TumSamSlicer.png
  Resources/UI/TumSamSlicer.ui
  Resources/UI/TumSamSlicerAdvanced.ui
  Resources/UI/TumSamSlicerFollowUp.ui
  Resources/UI/TumSamSlicerReview.ui
  Resources/UI/TumSamSlicerWorklist.ui
  )

slicerMacroBuildScriptedModule(
  NAME ${MODULE_NAME}
  SCRIPTS ${MODULE_PYTHON_SCRIPTS}
  RESOURCES ${MODULE_PYTHON_RESOURCES}
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ${MODULE_NAME}.py)
endif()
