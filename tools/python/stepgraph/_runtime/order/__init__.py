"""Edges from data: what operations use, the check in the contrary order, and the race."""
