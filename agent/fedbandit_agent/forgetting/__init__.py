"""`half_life`: following a world that changes. A site does it alone, from its own rewards and the growth of views."""
