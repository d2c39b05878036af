"""A site: its policies, its learner, its rewards and its link to the server."""
