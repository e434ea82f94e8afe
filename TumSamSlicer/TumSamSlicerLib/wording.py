"""The panel's words for the settings and commands that the library's messages name."""

CONTROLS = {
    "detector": "Advanced > Detector",
    "refiner": "Advanced > Refiner",
    "device": "Advanced > Device",
    "ct": "Targets > Planning CT",
}
NOT_INSTALLED = "Nothing was installed. To use a Python that already has the packages, choose it under Advanced."
_OTHER_DETECTOR = "Choose another detector under Advanced."
REMEDIES = {
    "detector_labels": _OTHER_DETECTOR,
    "plain_trainer": _OTHER_DETECTOR,
    "from_mask": f"{_OTHER_DETECTOR} Contours that another program made can be loaded, and refined here.",
    "full_precision": 'Choose "CPU" under Advanced > Device, or another detector.',
    "insist": "",  # the panel asks instead
    "series": "Choose the folder that holds only the series of this scan.",
    "tumsam doctor": "Advanced > Check shows what is wrong.",
    "tumsam models": "Install it under Advanced, with Download or From file.",
    "tumsam train": "Choose a model under Advanced.",
    "TUMSAM_DEBUG": "Please report this message.",
}
