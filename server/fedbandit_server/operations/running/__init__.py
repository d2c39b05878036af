"""What runs the jobs: the queue, and the transactions that it fills."""
