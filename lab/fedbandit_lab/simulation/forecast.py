"""What an experiment will cost on the wire, from a short simulation."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from fedbandit_agent.config.site_file import Experiment
from fedbandit_agent.policies import Policy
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
_BY_THE_CLOCK = 34
"""And the most of an agent's syncs by `interval`."""
_OPTIONAL = {"[context]": "context", "[metrics]": "metrics", "[verdict]": "verdict"}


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
    keys: dict[str, Any] = spec.document() | {"agents": [agent.document() for agent in few], "horizon": rounds}
    short = parse_reply(
        Spec, keys | {"sync": keys["sync"] | {"interval": max(spec.sync.interval, rounds / _BY_THE_CLOCK)}}
    )
    if source is None or source.acts or few != spec.agents:
        short, source = _made_up(short)
    min_batch = experiment.file.site.min_batch
    result = Simulation(short, experiment.policy(), source, [0], min_batch=min_batch, samples=[200]).run()
    assert result.bytes is not None
    joins = np.mean([join_bytes(short, agent.name) for agent in few], axis=0)
    per_sync = (result.bytes[0, :, -1] - joins * len(few)) / result.syncs[0]
    up, down = joins * len(fleet) + per_sync * syncs
    return Forecast(len(fleet), horizon, syncs, round(up), round(down))


def added_bytes(spec: Spec, policy: Policy) -> dict[str, int]:
    """What each optional part of the file adds to a sync, up and down, once every arm has had rewards."""

    def per_sync(keys: dict[str, Any]) -> float:
        sync = keys["sync"] | {"every": rounds // 4, "growth": None, "interval": rounds}
        short, source = _made_up(parse_reply(Spec, keys | {"agents": 2, "horizon": rounds, "sync": sync}))
        simulation = Simulation(short, policy, source, [0], samples=[200])
        sizes = simulation.run().bytes
        assert sizes is not None
        return float((sizes[0, :, -1].sum() - 2 * sum(join_bytes(short, "0"))) / simulation.syncs[0])

    keys, rounds = spec.explicit_document(), max(4, min(_ROUNDS // 5, _CELL_ROUNDS // 100 // spec.cells_per_agent))
    used = {name: key for name, key in _OPTIONAL.items() if keys.get(key)}
    whole = per_sync(keys) if used else 0.0
    return {name: round(whole - per_sync(keys | {key: None})) for name, key in used.items()}


def _made_up(spec: Spec) -> tuple[Spec, Source]:
    means = [np.linspace(0.4, 0.6, len(spec.arms)).tolist()]
    metrics = {name: [float(np.clip(0.5, *metric.bounds))] * len(spec.arms) for name, metric in spec.metrics.items()}
    if spec.reward.kind == "binary":
        return spec, Bernoulli(kind="bernoulli", means=means, metrics=metrics)
    if spec.privacy:
        low, high = spec.reward.bounds
        clipped = spec.model_copy(update={"reward": spec.reward.model_copy(update={"clip": True})})
        return clipped, Gaussian(kind="gaussian", means=(low + (high - low) * np.array(means)).tolist())
    unbounded = parse(type(spec.reward), spec.reward.model_dump(exclude={"min", "max", "default"}))
    return spec.model_copy(update={"reward": unbounded}), Gaussian(kind="gaussian", means=means, metrics=metrics)
