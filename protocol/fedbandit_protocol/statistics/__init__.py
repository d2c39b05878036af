"""The statistics that a report holds, a file for each, and what is made of all sites' together."""
