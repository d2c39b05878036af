"""Figures over time and by site, for charts and tables."""
