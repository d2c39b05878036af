"""The statistic behind `half_life`, and what it says about each arm."""
