"""An agent that pulls its rewards from a source. The simulator plays through the same `Player`."""
