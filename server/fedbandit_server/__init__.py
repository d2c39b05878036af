"""The server: it stores each agent's newest report and answers with views."""
