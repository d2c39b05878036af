"""An agent that pulls its rewards from a source."""
