"""An experiment: its spec, its revisions, its schedule and the limits."""
