"""Sources, from which an agent pulls its rewards, by `kind`."""

from .base import Outline, Rewards, Source
from .http import Http
from .python import Python
from .synthetic import Bernoulli, Gaussian
from .table.source import Table

__all__ = ["SOURCES", "Outline", "Rewards", "Source"]

SOURCES: dict[str, type[Source]] = {
    "gaussian": Gaussian,
    "bernoulli": Bernoulli,
    "table": Table,
    "http": Http,
    "python": Python,
}
