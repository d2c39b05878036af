"""Every point of history and every meeting's view gets all its fields."""

import json

from alembic import op
from sqlalchemy import LargeBinary, column, select, table

from fedbandit_server.storage.old_documents import current_point, current_view

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    connection = op.get_bind()
    for name, key, document, current in (
        ("history", "time", "point", current_point),
        ("meetings", "seq", "view", current_view),
    ):
        rows = table(name, column("experiment"), column(key), column(document, LargeBinary))
        for experiment in connection.scalars(select(rows.c.experiment).distinct()).all():
            for _, place, stored in connection.execute(select(rows).where(rows.c.experiment == experiment)).all():
                if (new := current(old := json.loads(stored))) != old:
                    row = rows.update().where(rows.c.experiment == experiment, rows.c[key] == place)
                    connection.execute(row.values({document: json.dumps(new).encode()}))
