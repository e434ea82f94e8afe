"""A physician's review of a segmentation: its lesions, their changes, and its exports."""

from TumSamSlicerLib.review.lesions import Review

__all__ = ["Review"]
