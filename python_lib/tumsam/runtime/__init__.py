"""The child process that does Slicer's heavy work, and the private packages that it runs on.

Only the standard library is imported here, because this has to work on a Python that has nothing installed yet.
"""
