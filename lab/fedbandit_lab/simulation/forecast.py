"""What an experiment will cost on the wire, from a short simulation."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from fedbandit_agent.config.site_file import Experiment
from fedbandit_agent.sources import Source
from fedbandit_agent.sources.synthetic import Bernoulli, Gaussian
from fedbandit_protocol.experiment.parsing import parse, parse_reply
from fedbandit_protocol.experiment.sections import AgentSpec
from fedbandit_protocol.experiment.spec import Spec

from .meter import sync_count
from .simulator import Simulation
from .wire import join_bytes

_AGENTS, _ROUNDS, _CELL_ROUNDS = 50, 2_000, 10_000_000
"""The most that is simulated."""


class Forecast(NamedTuple):
    """All agents together, to the horizon. Syncs by the clock (`[sync] interval`) and retries come on top."""

    agents: int
    horizon: int
    syncs: int
    bytes_up: int
    bytes_down: int


def forecast(experiment: Experiment, agents: int = 10, horizon: int = 10_000) -> Forecast:
    """`agents` and `horizon` stand in where the file has none, and made-up rewards where it has no source to play.

    The syncs are counted. Their size is that of a few agents' first syncs, so it tends to run high: later on, fewer
    arms change between syncs.
    """
    spec, source = experiment.spec, experiment.file.source
    fleet, horizon = spec.agents or [AgentSpec(name=str(i)) for i in range(agents)], spec.horizon or horizon
    syncs = sum(count * sync_count(spec, gap, horizon) for gap, count in Counter(a.gap for a in fleet).items())
    few = fleet[:: -(-len(fleet) // _AGENTS)]
    rounds = min(horizon, _ROUNDS, _CELL_ROUNDS // (len(few) * spec.cells_per_agent))
    # A sample of the fleet may leave arms unobserved, which only a reply's validation lets pass.
    short = parse_reply(Spec, spec.document() | {"agents": [agent.document() for agent in few], "horizon": rounds})
    if source is None or source.acts or few != spec.agents:
        short, source = _made_up(short)
    min_batch = experiment.file.site.min_batch
    result = Simulation(short, experiment.policy(), source, [0], min_batch=min_batch, samples=[200]).run()
    assert result.bytes is not None
    joins = np.mean([join_bytes(short, agent.name) for agent in few], axis=0)
    per_sync = (result.bytes[0, :, -1] - joins * len(few)) / result.syncs[0]
    up, down = joins * len(fleet) + per_sync * syncs
    return Forecast(len(fleet), horizon, syncs, round(up), round(down))


def _made_up(spec: Spec) -> tuple[Spec, Source]:
    means = [np.linspace(0.4, 0.6, len(spec.arms)).tolist()]
    if spec.reward.kind == "binary":
        return spec, Bernoulli(kind="bernoulli", means=means)
    if spec.privacy:
        low, high = spec.reward.bounds
        clipped = spec.model_copy(update={"reward": spec.reward.model_copy(update={"clip": True})})
        return clipped, Gaussian(kind="gaussian", means=(low + (high - low) * np.array(means)).tolist())
    unbounded = spec.reward.model_dump(exclude={"min", "max", "default"})
    return spec.model_copy(update={"reward": parse(type(spec.reward), unbounded)}), Gaussian(
        kind="gaussian", means=means
    )
