"""What both kinds of database keep to."""

LOCK_SECONDS = 10
"""How long a transaction waits for another's lock."""
URL_FORMS = "a database's URL is sqlite:///path or postgresql://user:password@host/name"
