"""What travels between an agent and the server: briefing, report and view, and their compact form."""
