"""Generated heads and lesions, for the demo, for tests and to add to training data."""

from tumsam.phantom.head import generate_head

__all__ = ["generate_head"]
