"""Running the operations as jobs: in groups that share a transaction, on one thread."""
