"""The verdict in words: its sentence, its warnings and the commands that it advises."""
