"""TumSamSlicer in three layers: the panel (Qt), the presenter (plain Python) and logic (MRML)."""
