"""A site's file."""
