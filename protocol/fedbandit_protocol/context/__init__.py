"""`[context]`: a visitor's features, the sums that they enter, and the model that is fitted to those."""
