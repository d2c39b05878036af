"""The commands that run a server, or manage one."""
