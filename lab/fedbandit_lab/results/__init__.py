"""What a run or a simulation found: its scoring, files and plots."""
