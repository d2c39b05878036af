"""Specs and reports may hold keys that release 0.1.0 cannot read. This mark makes that release refuse the database."""

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    pass
