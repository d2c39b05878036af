"""Logging for the commands that keep running: to stderr, as text or as one JSON object a line."""

import logging
from datetime import UTC, datetime
from json import dumps


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        return dumps(line | ({"exception": self.formatException(record.exc_info)} if record.exc_info else {}))


def configure(json: bool, quiet: bool = False) -> None:
    """Log our own packages from INFO up unless `quiet`, and libraries from WARNING up."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines() if json else logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("fedbandit", "fedbandit_agent", "fedbandit_server"):
        logging.getLogger(package).setLevel(logging.WARNING if quiet else logging.INFO)
