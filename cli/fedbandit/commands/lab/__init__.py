"""The commands that play experiments on this machine."""
