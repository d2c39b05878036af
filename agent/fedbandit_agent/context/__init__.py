"""`[context]` at a site: limits for a visitor's numbers, and each visitor's probabilities."""
