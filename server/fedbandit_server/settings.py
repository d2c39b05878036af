"""How a server process is set up."""

from dataclasses import dataclass, field

ADMIN_TOKEN = "FEDBANDIT_ADMIN_TOKEN"


@dataclass(frozen=True)
class Settings:
    admin_token: str | None = field(default=None, repr=False)
    """Without one, no route needs a token."""
    sync_rate: float = 20.0
    """Live syncs a second for each agent, after its burst; 0 lifts the limit."""
    sync_burst: int = 100
    wait: float = 25.0
    """Seconds for which a lockstep reply waits for its meeting."""
    root_path: str = ""
    """The path prefix under which a proxy shows the server."""
    insecure: bool = False
    """Whether a server with no token answers under any host name."""
