"""`half_life`: sums in which older rewards count less, and what they say about each arm."""
