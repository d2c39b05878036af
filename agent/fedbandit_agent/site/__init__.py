"""A site with its lock, clock and disk, and what connects it to the server and to its feeds."""
