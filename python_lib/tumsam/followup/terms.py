"""The states of a lesion, the responses, and the questions that the criteria leave to the physician."""

from tumsam.notes import NoteCode

PRESENT = "present"
MERGED = "merged"
GONE = "gone"
NOT_FOUND = "not found"
NOT_EVALUABLE = "not evaluable"
REJECTED = "rejected"

BASELINE, NON_CR = "baseline", "non-CR/non-PD"
PENDING = "pending"  # the response, while the answer to a query could change it
RESPONSES = ("CR", "PR", "SD", NON_CR, "PD", "NE")
"""In the order in which they count as the best one."""

DECLARATIONS: dict[NoteCode, str] = {
    "unequivocal_growth": "Is there unequivocal progression of the non-targets?",
    "flair_growth": "Is there unequivocal progression of tumour on T2 or FLAIR?",
}
"""What a physician may answer at any visit after a baseline, though TumSam has not asked."""
JUDGEMENTS: dict[NoteCode, str] = DECLARATIONS | {
    "new_lesion": "Is it a metastasis?",
    "unseen_before": "Has it appeared since the baseline?",
    "treatment_effect": "Is it treatment effect?",
}
"""What the criteria leave to the physician. Every other query doubts a scan or its row of the table."""
CAUTIONS = ("sequence_changed", "poor_registration")
"""The notes that weaken a comparison with the visit before, and so stand beside the response."""
