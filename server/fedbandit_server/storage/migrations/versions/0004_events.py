"""The table of events."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    owner = sa.ForeignKey("experiments.key", ondelete="CASCADE")
    op.create_table(
        "events",
        sa.Column("experiment", sa.BigInteger, owner, primary_key=True, autoincrement=False),
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("event", sa.LargeBinary, nullable=False),
        sa.Column("due", sa.Double),
        sa.Column("attempts", sa.Integer, nullable=False),
    )
    op.create_index("events_by_due", "events", ["due"])
