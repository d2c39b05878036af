"""A site's side of the protocol, from the connection up to the background thread."""
