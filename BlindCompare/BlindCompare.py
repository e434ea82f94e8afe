"""Blinded reader studies. Slicer imports this at start-up, so the rest is imported only when it is used."""

import sys
from pathlib import Path
from typing import Any

from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

_CHECKOUT_LIBRARY = Path(__file__).resolve().parents[1] / "python_lib"  # once installed, it lies beside this file
if _CHECKOUT_LIBRARY.is_dir() and str(_CHECKOUT_LIBRARY) not in sys.path:
    sys.path.insert(0, str(_CHECKOUT_LIBRARY))


class BlindCompare(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "Blind Compare"
        parent.categories = ["Segmentation"]
        parent.contributors = ["The TumSam contributors"]
        parent.helpText = (
            "Judge contours without knowing who drew them.<p><b>Readers:</b> choose the folder that you were given, "
            "and press Start. Each answer is saved at once, so you can stop at any time.</p><p><b>Coordinators:</b> "
            "create a study from folders of scans and contours, follow it, and have it analysed.</p>"
        )
        parent.acknowledgementText = "Part of the TumSam extension. Research software, not a medical device."


class BlindCompareWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from BlindCompareLib.logic import BlindCompareLogic
        from BlindCompareLib.panel import Panel

        super().setup()
        self.logic = BlindCompareLogic()
        self.panel = Panel(self.resourcePath("UI/BlindCompare.ui"), self.logic)
        self.layout.addWidget(self.panel.widget)

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.leave()

    def cleanup(self) -> None:
        self.panel.close()


class BlindCompareTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        self.test_create_read_and_analyse()

    def test_create_read_and_analyse(self) -> None:
        from BlindCompareLib.self_test import create_read_and_analyse

        create_read_and_analyse(self)
