"""Errors as users see them."""


class TumSamError(ValueError):
    """Something the user can put right. The message names the cause and the remedy."""


def message_for(error: Exception, memory_remedy: str) -> str:
    """The cause and the remedy, in one message. What frees memory depends on what was running."""
    if isinstance(error, TumSamError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    if isinstance(error, MemoryError):
        return f"Out of memory. {memory_remedy}"
    return f"Unexpected {type(error).__name__}: {error}. Run again with TUMSAM_DEBUG=1 set, and report what it prints."
