"""The generator: parts of real scans, varied and given lesions, that every network learns from."""
