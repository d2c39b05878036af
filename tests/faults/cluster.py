"""The server's real logic: two replicas on one database, which may fail or be restored from a backup."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from sqlalchemy import event, select
from sqlalchemy.exc import OperationalError

from fedbandit_protocol.errors import Problem
from fedbandit_protocol.experiment.parsing import parse_json
from fedbandit_protocol.messages.compact import MEDIA_TYPE
from fedbandit_protocol.messages.report import Report
from fedbandit_server.operations import status, syncing, tokens
from fedbandit_server.operations.transaction import Job
from fedbandit_server.storage import schema
from fedbandit_server.storage.database import open_database
from fedbandit_server.web.access import Access, allows
from tests.support.services import Clock, Replica

_REPORTS = str(select(schema.agents.c.name, schema.agents.c.report).where(schema.agents.c.report.is_not(None)))


class Database:
    """One for a whole search, as migrating costs more than a schedule. While `failing` says so, commits fail."""

    def __init__(self, engine):
        self.engine, self.failing = engine, lambda: False
        self._raw = engine.raw_connection()
        self.empty = self.backup()
        event.listen(engine, "commit", self._commit)

    def _commit(self, connection):
        if self.failing():
            raise OperationalError("COMMIT", None, OSError("the disk failed"))

    def backup(self):
        return self._raw.driver_connection.serialize()

    def restore(self, backup):
        self._raw.driver_connection.deserialize(backup)

    def reports(self):
        """Each agent's committed report, read past the replicas' caches."""
        return dict(self._raw.driver_connection.execute(_REPORTS).fetchall())


@contextmanager
def new_database():
    with open_database("sqlite://") as engine:
        yield Database(engine)


class Cluster:
    """`watch(agent, report)` is told of each report that is committed."""

    def __init__(self, world, database, keys, watch=lambda agent, report: None):
        self._world, self.database, self._watch = world, database, watch
        self._clock, self._seen, self._guarded = Clock(), {}, False
        self.stored = {}
        database.failing = lambda: False
        database.restore(database.empty)
        self.replicas = [self._replica(), self._replica()]
        self.replicas[0].create(**keys)

    def _replica(self):
        return Replica(self.database.engine, self._clock, lambda: "id")

    def guard(self):
        """Ask for tokens from now on, and give one for enrolling."""
        self._guarded = True
        return self.replicas[0].call("e", tokens.issue, tokens.TokenRequest(role="enrol"))["token"]

    def restore(self, backup):
        """As the manual says to: with the replicas stopped."""
        self.database.restore(backup)
        self.replicas = [self._replica(), self._replica()]
        self._seen = self.database.reports()
        self.stored = {agent: parse_json(Report, report) for agent, report in self._seen.items()}

    def serve(self, requests):
        """Commit the requests as one group at either replica, and give their results; None where it crashed."""
        world, i = self._world, self._world.random.randrange(2)
        self._clock.now += 0.01  # slowly, as points of history are dear and no concern here
        self.database.failing = lambda: world.strikes("failed commit")
        results = self.replicas[i].run(
            [Job("e", lambda transaction, r=r: self._route(transaction, r)) for r in requests]
        )
        self.database.failing = lambda: False
        for agent, report in self.database.reports().items():
            if report != self._seen.get(agent):
                self._seen[agent], self.stored[agent] = report, parse_json(Report, report)
                self._watch(agent, self.stored[agent])
        if world.strikes("server crash"):
            self.replicas[i] = self._replica()
            return [None] * len(requests)
        return results

    def look_again(self, waiting):
        """What a sync that waits for its meeting is told now."""
        experiment = self._world.random.choice(self.replicas).call("e", lambda transaction: transaction.experiment)
        return waiting.reply(experiment) or syncing.still_waiting(experiment)

    def _route(self, transaction, request):
        agent, last = request.agent, urlsplit(request.path).path.rpartition("/")[2]
        if self._guarded:
            if (grant := tokens.find(transaction, tokens.digest_of(request.token.encode()))) is None:
                raise Problem("unauthenticated", "the token is not known")
            if not allows(Access.ENROLLER if last == "tokens" else Access.AGENT, grant, "e", agent):
                raise Problem("forbidden", "the token does not open this route")
        if last == "tokens":
            return tokens.issue(transaction, parse_json(tokens.TokenRequest, request.body), enrolling=True)
        if last == "sync":
            sent = syncing.read_report(request.body, compact=request.media_type == MEDIA_TYPE)
            return syncing.sync(transaction, agent, sent)
        return status.briefing(transaction, agent) if last == "spec" else status.stored_report(transaction, agent)
