"""The `table` source: a real log of rewards by site and arm, in a file or a data frame."""
