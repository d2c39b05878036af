"""The database's tables. A change here needs a migration; a test checks that the two agree."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)

metadata = MetaData()


def _experiment(*, primary_key: bool = True) -> Column[int]:
    owner = ForeignKey("experiments.key", ondelete="CASCADE")
    return Column("experiment", BigInteger, owner, primary_key=primary_key, autoincrement=False)


# All transactions on an experiment but live syncs lock its row here. `version` rises with each that writes under the
# lock, which tells a replica that its cache is behind. `key` is new for each row, even where an import keeps the `id`.
# `notices` rises when agents that watch should sync. `reviewed` and `leader` are of a large experiment's last review.
experiments = Table(
    "experiments",
    metadata,
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False, unique=True),
    Column("id", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("notices", BigInteger, nullable=False, server_default="0"),
    Column("reviewed", Double),
    Column("leader", Integer),
)

# The current spec. It may be large, so it stays out of the row that is rewritten all the time.
specs = Table("specs", metadata, _experiment(), Column("spec", LargeBinary, nullable=False))

revisions = Table(
    "revisions",
    metadata,
    _experiment(),
    Column("revision", Integer, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("arms", Integer, nullable=False),
    Column("digest", Text, nullable=False),
    Column("change", LargeBinary),
)

# The columns from `name` to `folded` are those of `member.Member`. `packed`, where it is set, holds the report again in
# a form that is quicker to read; `layout` says which form, as `Packing` has it.
agents = Table(
    "agents",
    metadata,
    _experiment(),
    Column("name", Text, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("report", LargeBinary),
    Column("at", Double, nullable=False),
    Column("earlier_at", Double, nullable=False),
    Column("earlier_decisions", Double, nullable=False),
    Column("last_sync", Double, nullable=False),
    Column("syncs", BigInteger, nullable=False),
    Column("bytes_up", BigInteger, nullable=False),
    Column("bytes_down", BigInteger, nullable=False),
    Column("earlier_counts", LargeBinary),
    Column("last_seen", Double, nullable=False, server_default="0"),
    Column("folded", Boolean, nullable=False, server_default=false()),
    Column("layout", BigInteger),
    Column("packed", LargeBinary),
    Index("agents_by_version", "experiment", "version"),
)

# Each experiment's `ReviewNotes`.
changes = Table("changes", metadata, _experiment(), Column("state", LargeBinary, nullable=False))

meetings = Table(
    "meetings",
    metadata,
    _experiment(),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("view", LargeBinary, nullable=False),
)

history = Table(
    "history",
    metadata,
    _experiment(),
    Column("time", Double, primary_key=True),
    Column("point", LargeBinary, nullable=False),
)

# `subject` is what the limit on repeats goes by. `due` is when the webhook should next be tried; null once it has it.
events = Table(
    "events",
    metadata,
    _experiment(),
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("subject", Text, nullable=False),
    Column("event", LargeBinary, nullable=False),
    Column("due", Double),
    Column("attempts", Integer, nullable=False),
    Index("events_by_due", "due"),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    _experiment(primary_key=False),
    Column("role", Text, nullable=False),
    Column("agent", Text),
    Column("created", Double, nullable=False),
    Index("tokens_by_agent", "experiment", "agent"),
)

# One row, whose count tells every replica when to forget the tokens that it has checked.
revocations = Table("revocations", metadata, Column("count", BigInteger, primary_key=True, autoincrement=False))

# Empty between transactions. A write to it shows whether the database takes writes.
probes = Table("probes", metadata, Column("id", Text, primary_key=True), Column("filler", LargeBinary, nullable=False))
