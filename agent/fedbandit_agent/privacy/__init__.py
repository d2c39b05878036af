"""`[privacy]` at a site: rewards wait in batches, whose sums are released with noise."""
