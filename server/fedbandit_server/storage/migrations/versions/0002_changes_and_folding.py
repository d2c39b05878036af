"""Room for watching, folding and noticing changes. Specs and reports may also hold keys that 0.1.0 cannot read."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, LargeBinary, Text, false

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("experiments", Column("notices", BigInteger, nullable=False, server_default="0"))
    op.add_column("experiments", Column("reviewed", Double))
    op.add_column("experiments", Column("leader", Integer))
    op.add_column("agents", Column("earlier_counts", LargeBinary))
    op.add_column("agents", Column("last_seen", Double, nullable=False, server_default="0"))
    op.add_column("agents", Column("folded", Boolean, nullable=False, server_default=false()))
    op.add_column("agents", Column("layout", BigInteger))
    op.add_column("agents", Column("packed", LargeBinary))
    if op.get_bind().dialect.name == "postgresql":  # It would otherwise compress each row of over 2 kB, at every sync.
        op.execute("ALTER TABLE agents SET (toast_tuple_target = 8160)")
    owner = ForeignKey("experiments.key", ondelete="CASCADE")
    op.create_table(
        "changes",
        Column("experiment", BigInteger, owner, primary_key=True, autoincrement=False),
        Column("state", LargeBinary, nullable=False),
    )
    op.create_table("probes", Column("id", Text, primary_key=True), Column("filler", LargeBinary, nullable=False))
