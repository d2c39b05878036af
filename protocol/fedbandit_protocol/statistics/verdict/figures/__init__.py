"""The parts of a verdict that only some experiments have."""
