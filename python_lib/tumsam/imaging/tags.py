"""The tags in which a segment holds what only TumSam knows of it."""

STATUS_TAG, ORIGIN_TAG, TYPE_TAG = "TumSam.Status", "TumSam.Origin", "TumSam.Type"
REVIEW_TAG = "TumSam.Review"  # JSON: who accepted or rejected it, and when
CHECKSUM_TAG = "TumSam.Checksum"  # of the voxels that the status and the origin speak of
NOTES_TAG, ALGORITHM_TAG = "TumSam.Notes", "TumSam.Algorithm"
CONFIDENCE_TAG, PROBABILITY_TAG, PROMPT_TAG = "TumSam.Confidence", "TumSam.Probability", "TumSam.Prompt"
DOUBTED_TAG = "TumSam.DoubtedType"  # a type that another program stated, and that cannot be trusted
SCAN_TAG = "TumSam.Scan"  # the sum of the values of a scan that has no identity, by which it is recognised
LOCATION_TAG, REASON_TAG = "TumSam.Location", "TumSam.Reason"
TREATED_TAG = "TumSam.Treated"  # the date on which a lesion was treated before
