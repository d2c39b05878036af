"""What joins learning, storage and sync into a running agent."""
