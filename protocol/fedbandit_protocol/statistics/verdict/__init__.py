"""From all sites' statistics to a leader and a winner."""
