"""One module per command or group of commands. `main` lists them, and imports only the one that runs."""
