"""What an agent keeps on disk: its state and its decision log."""
