"""An experiment in memory. Nothing here knows of SQL or HTTP."""
