"""What a site keeps on disk, and the order in which it gets there: sticky keys, then the state, then the log."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from ..errors import StateError
from ..local_experiment import LocalExperiment
from ..storage.decision_log import DecisionLog
from ..storage.sticky_keys import StickyKeys, Unsaved
from ..storage.store import Snapshot, Store

Lock = AbstractContextManager[Any]


class Contents(NamedTuple):
    """A site as it is at one moment."""

    experiment: LocalExperiment | None
    keys: StickyKeys | None
    facts: dict[str, Any]
    """Those of its other parts."""
    has_sent: bool
    """See `Store.snapshot`."""
    progress: object
    """It differs whenever there is something new to save."""
    now: float


class Saver:
    """Any thread may call it. It holds the site's lock to read `contents` and to note what has been saved, but never
    while it waits for the disk. Its own lock lets one save run at a time."""

    def __init__(
        self,
        contents: Callable[[], Contents],
        store: Store | None,
        log: DecisionLog | None,
        site_lock: Lock,
        own_lock: Lock,
    ) -> None:
        self._contents, self._store, self._log = contents, store, log
        self._site_lock, self._lock = site_lock, own_lock
        self._begun = self._done = 0
        self.progress: object = None
        """That of the contents which were last saved."""
        self.error: StateError | None = None
        """Why the last save failed, if it did."""

    def save(self) -> None:
        """Return once all that came before this call is on disk. Calls that overlap share one commit.

        A decision log that cannot be written stops nothing; it keeps its own `error`.
        """
        wanted, store, log = self._begun + 1, self._store, self._log
        with self._lock:
            if self._done >= wanted:
                return
            with self._site_lock:
                self._begun, contents = self._begun + 1, self._contents()
                snapshot = store and store.snapshot(contents.experiment, contents.facts, contents.has_sent)
                lines, visits = log.waiting if log else 0, contents.keys and contents.keys.unsaved()
            try:
                if visits:  # first, as the snapshot no longer has them
                    self._write_visits(contents, visits)
                if snapshot:
                    self._write_state(contents, snapshot)
            except StateError as error:
                self.error = error
                raise
            if log is not None:
                log.write(lines)
            self._done, self.progress, self.error = self._begun, contents.progress, None

    def flush_log(self) -> None:
        """Raise unless the decision log's lines of all saves so far are on disk."""
        if self._log is not None:
            with self._lock:
                self._log.flush()

    def _write_visits(self, contents: Contents, visits: Unsaved) -> None:
        assert contents.keys and contents.experiment
        contents.keys.write(visits, expired_before=contents.now - (contents.experiment.spec.sticky or 0))
        with self._site_lock:
            contents.keys.written(visits)

    def _write_state(self, contents: Contents, snapshot: Snapshot) -> None:
        assert self._store
        self._store.write(snapshot)
        if snapshot.entry:
            assert contents.experiment
            with self._site_lock:
                self._store.journal.note_saved(contents.experiment.ledger, snapshot.entry)
