"""Playing one trial with a real process for each agent."""
