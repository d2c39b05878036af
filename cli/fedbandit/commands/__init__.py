"""One module per command or group of commands.

Every start imports them all, so each imports its heavy parts inside its function: an agent process must load neither
the server nor matplotlib.
"""
