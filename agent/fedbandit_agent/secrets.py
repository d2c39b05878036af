"""Secrets from the environment, given as they are or as the name of a file."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import Field

from fedbandit_protocol.errors import InputError

Variable = Annotated[str, Field(pattern="^[A-Za-z_][A-Za-z0-9_]*$")]
"""The name of an environment variable, as a setting."""


def secret(variable: str) -> str | None:
    """The value of `variable`, or else the text of the file that `variable`_FILE names."""
    if value := os.environ.get(variable, "").strip():
        return value
    if not (path := os.environ.get(f"{variable}_FILE")):
        return None
    try:
        value = Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise InputError(f"{variable}_FILE: cannot read {path}: {error}") from None
    if not value:
        raise InputError(f"{variable}_FILE: {path} is empty")
    return value


def needed_secret(variable: str) -> str:
    if (value := secret(variable)) is None:
        raise InputError(f"a secret is missing: set the variable {variable}, or {variable}_FILE to a file's name")
    return value
