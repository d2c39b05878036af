"""What other policies would have earned on a log: inverse-probability estimates, their intervals, and replay."""
