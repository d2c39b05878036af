"""fedbandit's own policy."""
