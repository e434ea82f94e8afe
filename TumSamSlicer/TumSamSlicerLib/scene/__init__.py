"""Scans, segments, markups and views as MRML holds them."""
