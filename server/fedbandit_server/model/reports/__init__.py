"""All agents' newest reports: as arrays, as running totals, and as bytes for other replicas."""
