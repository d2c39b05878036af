"""Every stored spec, report, point of history and meeting's view gets today's form."""

import json

from alembic import op
from sqlalchemy import LargeBinary, column, select, table

from fedbandit_protocol.messages.old_documents import current_point, current_report, current_spec, current_view

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    connection = op.get_bind()
    for name, key, document, current in (
        ("specs", "experiment", "spec", current_spec),
        ("agents", "name", "report", current_report),
        ("history", "time", "point", current_point),
        ("meetings", "seq", "view", current_view),
    ):
        rows = table(name, *map(column, {"experiment", key}), column(document, LargeBinary))
        for experiment in connection.scalars(select(rows.c.experiment).distinct()).all():
            found = select(rows.c[key], rows.c[document]).where(rows.c.experiment == experiment)
            for place, stored in connection.execute(found).all():
                if stored and (new := current(old := json.loads(stored))) != old:
                    row = rows.update().where(rows.c.experiment == experiment, rows.c[key] == place)
                    connection.execute(row.values({document: json.dumps(new).encode()}))
