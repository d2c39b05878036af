"""The policies that only the simulator runs, by name."""

from .base import Baseline
from .gossip_ucb import GossipUcb
from .pf_ucb import PfUcb

BASELINES: dict[str, type[Baseline]] = {baseline.name: baseline for baseline in (GossipUcb, PfUcb)}
