"""Sources, from which an agent pulls its rewards, by `kind`."""

from .base import Outline, Rewards, Source
from .http import Http
from .python import Python
from .synthetic import Bernoulli, Gaussian
from .table.labels import LabelTable
from .table.source import Table

__all__ = ["SOURCES", "Outline", "Rewards", "Source", "sources_for"]

SOURCES: dict[str, type[Source]] = {
    "gaussian": Gaussian,
    "bernoulli": Bernoulli,
    "table": Table,
    "http": Http,
    "python": Python,
}


def sources_for(section: object) -> dict[str, type[Source]]:
    """A table with `label` has keys of its own."""
    return SOURCES | {"table": LabelTable} if isinstance(section, dict) and "label" in section else SOURCES
