"""The operators that a body runs."""
