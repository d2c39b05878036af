"""The routes: the API, and the probes and metrics for monitoring."""
