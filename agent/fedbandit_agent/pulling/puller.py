"""An agent that pulls its rewards from a source, in lockstep or live."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from threading import Event, Lock

from ..config.site_file import SiteFile, blaming
from ..errors import Stopped
from ..learning.learner import Learner
from ..site.setup import Setup
from ..site.site import Site
from ..site.syncer import Syncer
from ..sources import Rewards
from ..sync.client import patiently
from .live import play_live
from .lockstep import Watch, play_lockstep
from .player import Player

log = logging.getLogger("fedbandit")


class _FairLock:
    """A lock that its holder cannot take again while another thread waits for it, as the sync thread must get in."""

    def __init__(self) -> None:
        self._queue, self._lock = Lock(), Lock()

    def __enter__(self) -> None:
        with self._queue:
            self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class Puller:
    """Call `pull`; or `join` and then `play`, which may raise `Stopped`. Another thread may call `stop`."""

    def __init__(self, setup: Setup, new_lock: Callable[[], AbstractContextManager[None]] = _FairLock) -> None:
        self.site, self._stop = Site(setup, new_lock=new_lock), Event()
        self._syncer, self._must_finish = Syncer(self.site), False

    def pull(self, file: SiteFile) -> None:
        """Play the file's source until the end or a stop, and release the state."""
        source, setup = file.source, self.site.setup
        assert source is not None

        def open_rewards(learner: Learner) -> Rewards:
            with blaming(file.path, file.text):
                return source.open(learner.spec, learner.rows)

        with closing(setup), suppress(Stopped):
            outline = source.prepare(file.path.parent, setup.name)
            for note in outline.notes:
                log.warning("%s", note)
            self.join()
            self.play(open_rewards, outline.supply is not None and "horizon" not in file.keys)

    def join(self) -> None:
        """Wait for the server, unless this is a live agent that can start from its saved state."""
        if not self.site.joined or self.site.experiment.spec.sync.mode == "lockstep":
            patiently(self._syncer.join, self._stop)

    def play(
        self,
        open_rewards: Callable[[Learner], Rewards],
        one_pass: bool = False,
        watch: Watch = lambda pulls: None,
        supply: float | None = None,
    ) -> int | None:
        """Play to the end, and in lockstep give the last round. `supply` is the number of all sites' rewards."""
        with ExitStack() as opened:

            def new_player() -> Player:
                """One for each revision."""
                opened.close()
                experiment, agents = self.site.experiment, self.site.experiment.spec.agents
                rewards = opened.enter_context(closing(open_rewards(experiment.learner)))
                gap = agents[0].gap if agents else 1
                clock = self.site.clock.now if experiment.spec.sync.mode == "live" else None
                return Player(experiment.learner, experiment.chooser, rewards, gap, one_pass, clock)

            if self.site.experiment.spec.sync.mode == "lockstep":
                return play_lockstep(self.site, self._syncer, new_player(), self._stop, watch, supply)
            self._must_finish = True
            play_live(self.site, new_player, self._stop, watch)
            return None

    def stop(self) -> None:
        """Call it again until the agent has stopped: it may just then have been starting a request."""
        self._stop.set()
        if not self._must_finish:  # a live agent's last sync
            self.site.setup.link.interrupt()
