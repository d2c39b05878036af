"""What a statistic is, those that need no folder of their own, and the arithmetic that they share."""
