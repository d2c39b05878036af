"""`fedbandit.plan`."""

import math
from numbers import Real
from typing import Any

from fedbandit_agent.config.from_python import Given, site_file_from
from fedbandit_agent.config.site_file import experiment_of
from fedbandit_agent.policies import Policy, make_policy
from fedbandit_lab.planning import World, as_even_split, need_of
from fedbandit_protocol.errors import InputError, shown
from fedbandit_protocol.experiment.limits import MAX_VALUE
from fedbandit_protocol.experiment.sections import percent
from fedbandit_protocol.experiment.spec import Spec

from ..output.summary import Summary, amount

_DAY = 86_400
_LEAST_LIFT = 1e-6


def plan(
    experiment: Given,
    baseline: float | str,
    lift: float | str,
    daily: float,
    power: float = 0.8,
    deviation: float | None = None,
) -> dict[str, Any]:
    """What the experiment's own settings need to name an arm that is better by `lift`, beside an even split.

    `baseline` is the other arms' mean reward. `lift` is a part of it, as "20%" or 0.2. `daily` counts all sites'
    decisions in a day. `power` is the chance of having the right winner by then. Real rewards need their `deviation`.

    It gives `decisions`, `days` in whole weeks, and `regret`; and the same under `even_split`. They are None where a
    winner is not to be expected.
    """
    loaded = experiment_of(site_file_from(experiment))
    spec, daily, power = loaded.spec, _number("daily", daily), _number("power", power)
    if spec.objective == "personal" or spec.in_play.sum() < 2:
        raise InputError(
            'a plan is for finding one winner, so it needs two arms and an objective other than "personal"'
        )
    if daily <= 0 or not 0.5 <= power <= 0.99:
        raise InputError("`daily` is above 0, and `power` from 0.5 to 0.99")
    world = _world(spec, _number("baseline", baseline), abs(_number("lift", lift)), deviation)

    def figures(spec: Spec, policy: Policy) -> dict[str, Any]:
        if (need := need_of(spec, policy, world, power)) is None:
            return dict.fromkeys(("decisions", "days", "regret"))
        decisions, reward = int(float(f"{need.decisions:.3g}")), spec.reward
        waits = (
            spec.default_reward is not None or reward.combine == "sum"
        )  # The last rewards count as their windows close.
        days = decisions / daily + waits * (reward.window + reward.grace) / _DAY
        return {"decisions": decisions, "days": 7 * math.ceil(days / 7), "regret": float(f"{need.regret:.3g}")}

    own, even = figures(spec, loaded.policy()), as_even_split(spec)
    return own | {"even_split": dict(own) if even == spec else figures(even, make_policy(even))}


def _number(name: str, given: object) -> float:
    value = percent(given) if isinstance(given, str) else given
    if isinstance(value, bool) or not isinstance(value, Real) or not abs(float(value)) <= MAX_VALUE:
        raise InputError(f'`{name}` is a number, or a text such as "20%"; not {shown(given)}')
    return float(value)


def _world(spec: Spec, baseline: float, lift: float, deviation: float | None) -> World:
    reward = spec.reward
    difference, (low, high) = reward.sign * abs(baseline) * lift, reward.bounds
    if lift < _LEAST_LIFT or not (difference**2):
        raise InputError("`lift` is a part of `baseline`, so neither can be 0")
    if not (low < baseline < high and low <= baseline + difference <= high):
        hint = '; write a rate as 0.02 or "2%"' * (reward.kind == "binary")
        raise InputError(
            f"rewards lie from {low:g} to {high:g}, so {baseline:g} cannot become {baseline + difference:g}{hint}"
        )
    if reward.kind == "binary":
        if deviation is not None:
            raise InputError("`deviation` is for real rewards; that of binary ones follows from `baseline`")
        return World(baseline, difference, None)
    if (deviation := deviation or reward.sigma) is None or _number("deviation", deviation) <= 0:
        raise InputError("real rewards need `deviation`, the standard deviation of one reward, above 0")
    return World(baseline, difference, float(deviation))


def plan_summary(found: dict[str, Any], lift: str, power: float) -> Summary:
    def row(label: str, each: dict[str, Any]) -> list[str]:
        if each["decisions"] is None:
            return [label, "no winner is to be expected", "", ""]
        return [label, f"{each['decisions']:,}", f"{each['days'] // 7:,}", amount(each["regret"])]

    remarks = ["Regret is the reward that is lost until then, against always serving the better arm."]
    if found["decisions"] is None:
        remarks.append("These settings give trailing arms too little traffic; [policy] floor = 0.1 gives them more.")
    return Summary(
        f"To find an arm that is better by {lift}, with a chance of {power:.0%}",
        ["", "decisions", "weeks", "regret"],
        [row("this file", found), row("an even split", found["even_split"])],
        remarks,
    )
