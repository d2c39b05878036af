"""What a site is given, as against what it learns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedbandit_protocol.messages.briefing import Briefing

from ..feeds import Feed
from ..local_experiment import SiteOptions
from ..storage.state import State
from ..sync.connection import Connection


@dataclass(frozen=True)
class Setup:
    experiment: str
    name: str
    link: Connection
    state: State | None = None
    options: SiteOptions = field(default_factory=SiteOptions)
    plain: bool = False
    """Whether to sync in JSON rather than the compact form."""
    check: Callable[[Briefing], None] = field(default=lambda briefing: None)
    """Raises if the site cannot take part in an experiment so described."""
    decision_log: Path | None = None
    feeds: Sequence[Feed] = ()

    def close(self) -> None:
        self.link.close()
        if self.state is not None:
            self.state.close()
