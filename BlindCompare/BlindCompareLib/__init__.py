"""BlindCompare in three layers: panels (Qt), presenters (plain Python) and logic (MRML)."""
