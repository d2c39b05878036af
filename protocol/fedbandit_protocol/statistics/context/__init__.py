"""The statistic behind `[context]`, and the model that is made from it."""
