"""What agents and the server agree on: the spec, reports, views, their aggregation and encodings. No I/O."""

RELEASE = "0.2.0"
FIRST_RELEASE = "0.1.0"
"""That of an agent which does not state its own."""
