"""Contour one scan, or a folder, pattern or manifest of many.

    Slicer --no-splash --no-main-window --python-script segment_cohort.py -- SCANS --output DIR

It takes the options of `tumsam segment`, and Slicer ends with that command's exit status.
"""

import sys
from pathlib import Path

# In a checkout the library lies in python_lib; in the installed extension, beside Resources.
sys.path[:0] = [str(Path(__file__).resolve().parents[2] / folder) for folder in ("python_lib", "")]

from tumsam.runtime.application import run_headless

run_headless("segment")
