"""The first tables."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, ForeignKey, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    def part(name: str, *columns: Column[Any]) -> None:
        op.create_table(name, owner(primary_key=True), *columns)

    def owner(primary_key: bool) -> Column[int]:
        key = ForeignKey("experiments.key", ondelete="CASCADE")
        return Column("experiment", BigInteger, key, primary_key=primary_key, autoincrement=False)

    op.create_table(
        "experiments",
        Column("key", BigInteger, primary_key=True, autoincrement=False),
        Column("name", Text, nullable=False, unique=True),
        Column("id", Text, nullable=False),
        Column("version", BigInteger, nullable=False),
        Column("revision", Integer, nullable=False),
    )
    part("specs", Column("spec", LargeBinary, nullable=False))
    part(
        "revisions",
        Column("revision", Integer, primary_key=True, autoincrement=False),
        Column("time", Double, nullable=False),
        Column("arms", Integer, nullable=False),
        Column("digest", Text, nullable=False),
        Column("change", LargeBinary),
    )
    part(
        "agents",
        Column("name", Text, primary_key=True),
        Column("version", BigInteger, nullable=False),
        Column("report", LargeBinary),
        *(Column(name, Double, nullable=False) for name in ("at", "earlier_at", "earlier_decisions", "last_sync")),
        *(Column(name, BigInteger, nullable=False) for name in ("syncs", "bytes_up", "bytes_down")),
    )
    op.create_index("agents_by_version", "agents", ["experiment", "version"])
    part(
        "meetings",
        Column("seq", BigInteger, primary_key=True, autoincrement=False),
        Column("view", LargeBinary, nullable=False),
    )
    part("history", Column("time", Double, primary_key=True), Column("point", LargeBinary, nullable=False))
    op.create_table(
        "tokens",
        Column("id", Text, primary_key=True),
        Column("digest", Text, nullable=False, unique=True),
        owner(primary_key=False),
        Column("role", Text, nullable=False),
        Column("agent", Text),
        Column("created", Double, nullable=False),
    )
    op.create_index("tokens_by_agent", "tokens", ["experiment", "agent"])
    revocations = op.create_table("revocations", Column("count", BigInteger, primary_key=True, autoincrement=False))
    op.bulk_insert(revocations, [{"count": 0}])
