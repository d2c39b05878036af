"""Several policies on the same instances, scored under one objective, and each at several values of some keys."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from fedbandit_agent.config.from_python import plain, policy_table
from fedbandit_agent.config.site_file import Experiment, SiteFile, experiment_of, site_file_of
from fedbandit_agent.config.toml_file import setting_of
from fedbandit_agent.policies import Policy
from fedbandit_protocol.errors import InputError, shown
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import DEFAULT_POLICY, Spec

from ..baselines import BASELINES
from ..results.result import Result, final_regrets, standard_error
from .trials import Plan

MAX_VARIANTS = 1000
_SCHEDULE_KEYS = ("every", "growth")
_SYNC_KEYS = ("mode", *_SCHEDULE_KEYS)
_HALF_LIFE = "reward.half_life"
"""It stands under `[reward]`, but only `thompson` has it."""
_WORLD_KEYS = ("source", "horizon", "agents", "arms", "objective")
"""Regrets can be set against each other only where these are the same."""


@dataclass(frozen=True)
class Variant:
    """One policy at one point of a sweep."""

    policy: str
    """The policy's label."""
    plan: Plan
    point: dict[str, Any] = field(default_factory=dict)
    """The value of each swept key."""
    notes: Sequence[str] = ()

    @property
    def label(self) -> str:
        return ", ".join([self.policy, *(f"{key}={written(value)}" for key, value in self.point.items())])

    @property
    def world(self) -> str:
        return written({key: value for key, value in self.point.items() if key.partition(".")[0] in _WORLD_KEYS})


@dataclass(frozen=True)
class _Contender:
    label: str
    settings: dict[str, Any]
    """`name`, and settings of the policy or of `[sync]`."""
    policy_class: type[Policy] | None = None


def written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


def variants(
    file: SiteFile, policies: Sequence[object], sweep: Mapping[str, Any], objective: str | None, delay: int
) -> list[Variant]:
    """Each policy, or else the file's, at each combination of the swept keys' values."""
    found: dict[str, Variant] = {}
    for point in _points(sweep, max(len(policies), 1)):
        if objective and "objective" in point:
            raise InputError("give the objective or sweep it, not both")
        try:
            own = {key: value for key, value in point.items() if not (policies and key.startswith("policy."))}
            experiment = experiment_of(_changed(file, own) if own else file)
            settings = {key.removeprefix("policy."): value for key, value in point.items() if key not in own}
            plans = plans_for(experiment, policies, objective, delay, settings)
        except InputError as error:
            where = ", ".join(f"{key}={written(value)}" for key, value in point.items())
            raise InputError(f"--sweep {shown(where, 200)}: {error}" if point else str(error)) from None
        for label, plan in plans.items():
            _refuse_overruled(label, plan.spec, point)
            kept = {key: value for key, value in point.items() if _bears_on(plan, key)}
            variant = Variant(label, plan, kept, [*experiment.notes, *plan.check()])
            found.setdefault(variant.label, variant)
    return list(found.values())


def _points(sweep: Mapping[str, Any], policies: int) -> Iterator[dict[str, Any]]:
    values = [plain(list(each) if isinstance(each, Set | Iterator) else each) for each in sweep.values()]
    for key, each in zip(sweep, values, strict=True):
        if not isinstance(each, list) or not each or None in each:
            raise InputError(f"--sweep {shown(key)} needs a list of values, as in sync.growth=1.1,1.5,3")
    if policies * math.prod(map(len, values)) > MAX_VARIANTS:
        raise InputError(f"a comparison's policies times its sweep's points may be at most {MAX_VARIANTS:,}")
    return (dict(zip(sweep, point, strict=True)) for point in product(*values))


def _changed(file: SiteFile, point: dict[str, Any]) -> SiteFile:
    """The file with these values of its dotted keys. Its lines no longer hold them, so errors name no line."""
    keys = file.document
    for key, value in point.items():
        keys = _with_value(keys, key.split("."), value)
    return site_file_of(file.path, "", keys, None if "policy.name" in point else file.policy_class)


def _with_value(table: Any, path: list[str], value: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"only a table has keys, so there is no {shown(path[0])} here")
    if len(path) > 1:
        return table | {path[0]: _with_value(table.get(path[0], {}), path[1:], value)}
    replaced = _SCHEDULE_KEYS if path[0] in _SCHEDULE_KEYS else ()
    return {key: each for key, each in table.items() if key not in replaced} | {path[0]: value}


def _has_setting(plan: Plan, key: str) -> bool:
    return key.removeprefix("policy.") in type(plan.policy()).model_fields


def _bears_on(plan: Plan, key: str) -> bool:
    if key == _HALF_LIFE:
        return plan.spec.policy_name == DEFAULT_POLICY
    return not key.startswith("policy.") or key == "policy.name" or _has_setting(plan, key)


def _refuse_overruled(label: str, spec: Spec, point: dict[str, Any]) -> None:
    for key in _SYNC_KEYS:
        if point.get(f"sync.{key}", getattr(spec.sync, key)) != getattr(spec.sync, key):
            raise InputError(f"--policy {shown(label)} has its own schedule, so --sweep sync.{key} would not vary it")


def plans_for(
    experiment: Experiment,
    policies: Sequence[object],
    objective: str | None,
    delay: int = 0,
    swept: Mapping[str, Any] | None = None,
) -> dict[str, Plan]:
    """A plan for each policy, by its label; with none, for the file's own.

    A policy is `NAME[,KEY=VALUE...]`, or whatever `policy_table` takes. A key is a setting of the policy, or of
    `[sync]`. The file's `[policy]` settings go to the policy that it names, and the `swept` ones to those that have
    them. A schedule in the file goes to every policy that is not given one; with neither, each has its own default.
    """
    base, plans = replace(Plan.of(experiment, delay), own_aim=False), {}
    for contender in _contenders(policies, experiment):
        if contender.label in plans:
            raise InputError(f"--policy {shown(contender.label)} is given twice")
        try:
            plan = _plan(base, experiment, contender, objective)
            if settings := {key: value for key, value in (swept or {}).items() if _has_setting(plan, key)}:
                if both := settings.keys() & contender.settings.keys():
                    raise InputError(f"give {shown(min(both))} or sweep it, not both")
                plan = _plan(base, experiment, replace(contender, settings=contender.settings | settings), objective)
            plan.check()
        except InputError as error:
            raise InputError(f"--policy {shown(contender.label)}: {error}") from None
        plans[contender.label] = plan
    for key in swept or ():
        if not any(_has_setting(plan, key) for plan in plans.values()):
            raise InputError(f"none of these policies has the setting {shown(key)}")
    return plans


def _plan(base: Plan, experiment: Experiment, contender: _Contender, objective: str | None) -> Plan:
    settings = dict(contender.settings)
    sync = _sync_table(experiment, {key: settings.pop(key) for key in _SYNC_KEYS if key in settings})
    document = experiment.spec.document()
    reward = document["reward"]
    if settings.get("name") != DEFAULT_POLICY:
        reward.pop("half_life", None)
    elif "half_life" in settings:
        reward["half_life"] = settings.pop("half_life")
    is_the_files = settings.get("name") == experiment.spec.policy_name
    policy = (experiment.spec.policy if is_the_files else {}) | settings
    keys = {"objective": objective or experiment.spec.objective, "policy": policy, "sync": sync, "reward": reward}
    own = contender.policy_class or (base.policy_class if is_the_files else None)
    return _without_needless_extras(replace(base, spec=parse(Spec, document | keys), policy_class=own))


def _contenders(policies: Sequence[object], experiment: Experiment) -> list[_Contender]:
    if not policies:
        name, own = experiment.spec.policy_name, experiment.file.policy_class
        return [_Contender(own.__name__ if own else name, {"name": name})]
    found: list[_Contender] = []
    for policy in policies:
        if not isinstance(policy, str):
            table, own = policy_table(plain(policy))
            pairs = (f"{key}={written(value)}" for key, value in table.items() if key != "name")
            found.append(_Contender(",".join([own.__name__ if own else str(table.get("name")), *pairs]), table, own))
            continue
        for piece in filter(None, map(str.strip, policy.split(","))):  # Commas part policies as well as settings.
            if "=" in piece and found:
                last = found.pop()
                found.append(
                    replace(last, label=f"{last.label},{piece}", settings=last.settings | dict([setting_of(piece)]))
                )
            else:
                found.append(_Contender(piece, {"name": piece}))
    if not found:
        raise InputError("name at least one policy after --policy")
    return found


def _sync_table(experiment: Experiment, given: dict[str, Any]) -> dict[str, Any]:
    stated = {"mode": experiment.spec.sync.mode} | experiment.file.keys.get("sync", {})
    replaced = _SCHEDULE_KEYS if given.keys() & _SCHEDULE_KEYS else ()
    # The simulator has no clock, and so no deadline.
    return {key: value for key, value in stated.items() if key not in (*replaced, "deadline")} | given


def _without_needless_extras(plan: Plan) -> Plan:
    policy = plan.policy()
    if isinstance(policy, Policy) and type(policy).extras is not Policy.extras:
        return plan
    sync = plan.spec.sync.model_copy(update={"extras": {}})
    return replace(plan, spec=plan.spec.model_copy(update={"sync": sync}))


def schedule(spec: Spec) -> str:
    if spec.policy_name in BASELINES:
        return "its own"
    pace = f"every {spec.sync.every}" if spec.sync.every else f"growth {spec.sync.growth:g}"
    return pace + ", live" * (spec.sync.mode == "live")


def standings(compared: Sequence[Variant], results: Sequence[Result]) -> list[dict[str, Any]]:
    """A row for each variant. `excess` is its regret less the least one in the same world, paired by trial."""
    worst_first = sorted(zip(compared, map(final_regrets, results), strict=True), key=lambda pair: -pair[1].mean())
    least = {variant.world: regrets for variant, regrets in worst_first}
    swept, rows = dict.fromkeys(key for variant in compared for key in variant.point), []
    for variant, result in zip(compared, results, strict=True):
        document, excess = result.document(), final_regrets(result) - least[variant.world]
        leaders = zip(result.verdicts, result.true_best or [], strict=True)
        rows.append(
            {
                "policy": variant.policy,
                **swept | variant.point,
                "objective": document["objective"],
                "schedule": schedule(result.spec),
                **{key: document[key] for key in ("trials", "regret", "regret_se", "regret_worst")},
                "excess": float(excess.mean()),
                "excess_se": standard_error(excess),
                "best_leads": sum(verdict["leader"] == best for verdict, best in leaders) / len(excess),
                "observations": document["observations"],
                **{key: document["traffic"][key] for key in ("syncs", "bytes_up", "bytes_down")},
            }
        )
    return rows
