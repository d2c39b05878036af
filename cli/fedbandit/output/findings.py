"""What `check` finds out about a file, as labelled lines. A fault raises."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from rich.filesize import decimal

from fedbandit_agent.config.agreement import check_agreement
from fedbandit_agent.config.site_file import Experiment, SiteFile, blaming, load_experiment
from fedbandit_agent.policies import SIMULATOR_ONLY, load_policy_class, make_policy
from fedbandit_agent.rows import Rows
from fedbandit_lab.simulation.forecast import added_bytes, forecast
from fedbandit_protocol.errors import InputError, listed
from fedbandit_protocol.experiment.revisions import differences
from fedbandit_protocol.experiment.sections import MetricSpec
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.messages.briefing import Briefing
from fedbandit_protocol.privacy import noisy_variances

Findings = list[tuple[str, str]]
_DAY = 86_400
_UNASKED = ("server", "not checked: give --server")


def of_experiment(path: Path, fetch: Callable[[], Briefing | None] | None, assumed: dict[str, int]) -> Findings:
    """A whole experiment's file. `assumed` stands in for the `agents` and `horizon` that it leaves open."""
    experiment = load_experiment(path)
    file, spec = experiment.file, experiment.spec
    for key in assumed:
        if getattr(spec, key) is not None:
            raise InputError(f"the experiment has its own `{key}`, so leave out --{key}")
    if spec.agents is None:
        _try_source(file, Briefing(id="", spec=spec), "any")
    found = [*_described(spec), *_own_sections(file), _on_server(experiment, fetch()) if fetch else _UNASKED]
    return found + _cost(experiment, assumed) + [("note", note) for note in experiment.notes]


def of_site(file: SiteFile, briefing: Briefing | None, agent: str | None, policy: str | None) -> Findings:
    """A file as `fedbandit agent` reads it, which leaves the experiment to the server."""
    notes = list(file.source.prepare(file.path.parent, agent).notes) if file.source else []
    found = _own_sections(file)
    if briefing is None:
        found.append(("server", "not checked, and a site's experiment is there: give --server"))
    else:
        check_agreement(file, briefing)
        make_policy(briefing.spec, load_policy_class(policy, file.path.parent) if policy else file.own_policy())
        if agent is not None:
            _try_source(file, briefing, agent)
        elif file.source:
            notes.append("to check that the source fits an agent of this experiment, give --name")
        found = [*_described(briefing.spec, briefing.agents), *found, _agreeing(briefing)]
    return found + [("note", note) for note in notes]


def _try_source(file: SiteFile, briefing: Briefing, agent: str) -> None:
    """Open it, and pull nothing."""
    if file.source:
        with blaming(file.path, file.text):
            file.source.open(briefing.spec, Rows.briefed(briefing, agent)).close()


def _described(spec: Spec, fleet: int | None = None) -> Findings:
    """`fleet` is the number of agents, if the spec lists only one of them."""
    sync, reward = spec.sync, spec.reward
    if spec.agents is None:
        agents = "any may join"
    else:
        agents = f"{fleet or len(spec.agents):,}" + ("" if fleet else f": {listed([a.name for a in spec.agents], 6)}")
    schedule = f"every = {sync.every:,}" if sync.growth is None else f"growth = {sync.growth:g}"
    further = {
        "floor": "an even share until an arm is ruled out" if spec.floor_ends else spec.floor and f"{spec.floor:.3g}",
        "ceiling": spec.policy.get("ceiling"),
        "forgets": spec.half_life
        and ("as it finds best" if spec.half_life == "auto" else f"half in {spec.half_life:g} s"),
        "context": spec.context and f"{listed(sorted(spec.context), 6)}: {spec.context_columns:,} columns for each arm",
        "metrics": "; ".join(_metric(name, metric) for name, metric in sorted(spec.metrics.items())),
        "sticky": spec.sticky and f"a key keeps its arm for {spec.sticky:,.0f} s",
        "privacy": spec.privacy and f"ε = {spec.privacy.epsilon:g}, for the value of each reward",
    }
    return [
        ("arms", f"{len(spec.arms):,}: {listed(spec.arms, 6)}"),
        ("agents", agents),
        ("policy", f"{spec.policy_name}, objective {spec.objective}"),
        ("reward", f"{reward.kind}, {'higher' if reward.goal == 'max' else 'lower'} is better"),
        ("sync", f"{sync.mode}, {schedule}" + (f", interval = {sync.interval:g}" if sync.mode == "live" else "")),
        *((label, str(text)) for label, text in further.items() if text),
    ]


def _metric(name: str, metric: MetricSpec) -> str:
    side, better = ("most", "lower") if metric.goal == "min" else ("least", "higher")
    return f"{name!r}, {better} is better" + (
        "" if metric.limit is None else f", at {side} {metric.text(metric.limit)}"
    )


def _own_sections(file: SiteFile) -> Findings:
    with blaming(file.path, file.text):
        for feed in file.feeds:
            feed.prepare(file.path.parent)
    source = [("source", file.source.kind)] if file.source else []
    return source + [("feed", f"{feed.kind}, {feed.address()!r} (not opened)") for feed in file.feeds]


def _on_server(experiment: Experiment, briefing: Briefing | None) -> tuple[str, str]:
    if briefing is None:
        return "server", "answers, and has no experiment of this name yet: add it with `fedbandit create`"
    file = experiment.file
    ours, theirs = experiment.spec.explicit_document(briefing.spec), briefing.spec.explicit_document()
    if briefing.spec.revision > 1:
        check_agreement(file, briefing)
        revised = differences(ours, theirs, ["objective", "policy", "reward", "sync", "verdict", "metrics"])
        if revised:
            return "server", f"has been revised since, to revision {briefing.spec.revision}: {'; '.join(revised[:3])}"
    elif found := differences(ours, theirs, sorted({*ours, *theirs} - {"old_defaults"})):
        raise InputError(
            f"{file.path}: it does not match the server's experiment: {'; '.join(found[:3])}. "
            "If it is one site's file, add --name"
        )
    return _agreeing(briefing)


def _agreeing(briefing: Briefing) -> tuple[str, str]:
    return "server", f"has the experiment, at revision {briefing.spec.revision}, and agrees with the file"


def _cost(experiment: Experiment, assumed: dict[str, int]) -> Findings:
    spec = experiment.spec
    if spec.policy_name in SIMULATOR_ONLY:
        return [("estimate", f"none: {spec.policy_name} runs only under `simulate` and `compare`")]
    cost = forecast(experiment, **assumed)
    guessed = [f"--{key}" for key in ("agents", "horizon") if getattr(spec, key) is None and key not in assumed]
    hint = f" (change with {' and '.join(guessed)})" if guessed else ""
    found = [
        ("estimate", f"for {cost.agents:,} agent{'s' * (cost.agents > 1)} and {cost.horizon:,} rounds{hint}"),
        ("syncs", f"{cost.syncs:,}"),
        ("bytes", f"about {decimal(cost.bytes_up)} up and {decimal(cost.bytes_down)} down"),
    ]
    if added := added_bytes(spec, experiment.policy()):
        found.append(
            ("of each sync", ", ".join(f"about {decimal(max(size, 0))} for {name}" for name, size in added.items()))
        )
    if spec.sync.mode == "live":
        daily = cost.agents * _DAY / spec.sync.interval
        size = decimal(round(daily * (cost.bytes_up + cost.bytes_down) / cost.syncs))
        found.append(("each day", f"up to {daily:,.0f} more syncs and {size}, to keep to the interval"))
    if spec.privacy:
        found.append(("cost of ε", _privacy_cost(spec, cost.horizon)))
    return found


def _privacy_cost(spec: Spec, horizon: int) -> str:
    """For an arm that has an even share of a site's decisions, at a middling mean and at one near a bound."""
    (low, high), count = spec.reward.bounds, np.full(2, max(horizon // len(spec.arms), 1.0))
    means = low + (high - low) * np.array([0.5, 0.02])
    noisy = noisy_variances(spec, count, means)
    factors = noisy / noisy_variances(spec, count * 1e12, means)
    return (
        f"with {count[0]:,.0f} rewards an arm at each site, the same precision takes {factors[0]:.2f} times the "
        f"rewards at a mean of {means[0]:g}, and {factors[1]:.2f} times at {means[1]:g}; at first, up to half of the "
        "rewards wait in unfilled batches"
    )
