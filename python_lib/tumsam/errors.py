"""The error that users see."""


class TumSamError(ValueError):
    """Something the user can put right. The message names the cause and the remedy."""
