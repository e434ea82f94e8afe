"""Score contours against a reference.

    Slicer --no-splash --no-main-window --python-script evaluate_cohort.py -- --reference A --candidate B --output DIR

It takes the options of `tumsam evaluate`, and Slicer ends with that command's exit status.
"""

import sys
from pathlib import Path

# In a checkout the library lies in python_lib; in the installed extension, beside Resources.
sys.path[:0] = [str(Path(__file__).resolve().parents[2] / folder) for folder in ("python_lib", "")]

from tumsam.runtime.application import run_headless

run_headless("evaluate")
