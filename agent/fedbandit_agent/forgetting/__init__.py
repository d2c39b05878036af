"""`half_life` at a site: fading its sums, and joining them with the other sites'."""
