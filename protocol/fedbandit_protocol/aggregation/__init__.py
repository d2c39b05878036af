"""Making a view of all sites' reports."""
