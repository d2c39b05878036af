"""Whole reports: checking one, and holding many as arrays."""
