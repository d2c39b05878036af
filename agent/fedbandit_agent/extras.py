"""Libraries that come with an extra."""

from importlib.util import find_spec

from fedbandit_protocol.errors import InputError


def need_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(f'{purpose} needs the extra "{extra}": in a clone of fedbandit, pip install ".[{extra}]"')
