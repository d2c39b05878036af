"""From all sites' tallies to a view."""
