"""The feed from a growing file."""
