"""Playing many trials in one process."""
