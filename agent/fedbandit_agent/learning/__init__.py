"""What a site learns and how it chooses. Nothing here has a clock, a lock, a disk or a socket."""
