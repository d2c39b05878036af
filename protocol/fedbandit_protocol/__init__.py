"""What agents and the server agree on: the spec, reports, views, their aggregation and encodings. No I/O."""

RELEASE = "0.3.0"
