"""Writes docs/reference/ from the headers' comments and the Python package's docstrings."""
