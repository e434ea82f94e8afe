"""Generated heads and lesions, for the demo and for tests. Training does not use them."""

from tumsam.phantom.head import generate_head

__all__ = ["generate_head"]
