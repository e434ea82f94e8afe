"""The Advanced tab: models, packages and the sample scan."""
