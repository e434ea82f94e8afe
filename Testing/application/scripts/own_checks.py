"""Runs in Slicer: the self-test of the module that the last argument names."""

import sys

import slicer

import tumsam

print(f"library: {tumsam.__file__}")
slicer.selfTests[sys.argv[-1]]()
assert "torch" not in sys.modules
print("PASSED")
