"""The panel's words for the settings that the library's messages name, and its remedies for errors, by their codes."""

CONTROLS = {
    "detector": "Advanced > Detector",
    "refiner": "Advanced > Refiner",
    "device": "Advanced > Device",
    "ct": "Targets > Planning CT",
    **{name: f"the column '{name}' of the table of visits" for name in ("series", "segment", "labels")},
}
NOT_INSTALLED = "Nothing was installed. To use a Python that already has the packages, choose it under Advanced."
REMEDIES = {
    "all_treated": 'To treat them again, tick "Also lesions that were treated before".',
    "bad_device": 'Choose "CPU" under Advanced > Device. Advanced > Check shows what is wrong.',
    "bad_model": "Choose another model under Advanced. Contours that another program made can be refined here.",
    "edited": "Then press Update.",
    "not_accepted": "Accept some under Review, or choose Export > Include drafts.",
    "open_query": "Answer it under Review.",
    "no_package": "Advanced > Check shows what is wrong.",
    "not_a_number": 'Choose "CPU" under Advanced > Device, or another detector.',
    "not_installed": "Install it under Advanced, with Download or From file.",
    "missing_slices": "Load the whole series.",
    "outdated": "Nothing was replaced.",
    "other_sequence": "Choose that series.",
    "wrong_frame": "Under Registration, choose TumSam's fit.",
    "several_series": "Choose a folder that holds only this scan's series, or name it in the table of visits.",
}
