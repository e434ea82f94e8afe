"""The child process that does Slicer's heavy work, and the private packages that it runs on.

It needs only the standard library, because it has to work on a Python that has nothing installed yet.
"""
