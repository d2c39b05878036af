"""`fedbandit export` and `import`: experiments out of one database and into another."""

import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from fedbandit_protocol.errors import InputError, listed
from fedbandit_server.storage import transfer
from fedbandit_server.storage.database import open_database

from ..options import Db, database_url


def export_experiments(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="By default, all.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")] = None,
    db: Db = None,
) -> None:
    """Write experiments whole: spec, revisions, reports, traffic, history and tokens' hashes."""
    with open_database(database_url(db), create=False) as engine:
        lines = transfer.export(engine, names or ())
        if out is None:
            sys.stdout.buffer.writelines(lines)
            return
        if not out.parent.is_dir() or (out.exists() and not out.is_file()):
            raise InputError(f"--out takes a file in a folder that exists, not {out}")
        if engine.name == "sqlite" and out.exists() and out.samefile(engine.url.database or ""):
            raise InputError(f"{out} is the database itself")
        with tempfile.TemporaryDirectory(dir=out.parent) as folder:  # A failure must not spoil an earlier export.
            draft = Path(folder, "export")
            draft.touch(0o600)
            with draft.open("wb") as file:
                file.writelines(lines)
            draft.replace(out)


def import_experiments(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An export, or - for standard input.")],
    db: Db = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite experiments of the same name.")] = False,
) -> None:
    """Read an export into a database, all of it or nothing. Agents carry on with their state and tokens."""
    source = nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb")
    with source as opened, open_database(database_url(db)) as engine:
        try:
            names = transfer.restore(engine, transfer.lines_of(opened), replace=replace)
        except InputError as error:
            raise InputError(f"{file}: {error}. Nothing was imported") from None
    typer.echo(f"Imported {listed(names) or 'no experiment'}.")
