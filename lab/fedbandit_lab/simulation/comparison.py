"""Several policies on the same instances, scored under one objective."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedbandit_agent.config.site_file import Experiment
from fedbandit_agent.config.toml_file import setting_of
from fedbandit_agent.policies import Policy
from fedbandit_protocol.errors import InputError, shown
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec

from ..baselines import BASELINES
from ..results import plots
from ..results.csvfile import write_csv
from ..results.files import curve_rows, write_json
from ..results.result import Result, final_regrets, over_time, standard_error
from .trials import Plan

COMPARISON_FORMAT = 1
"""The version of a comparison's `result.json`."""
_SCHEDULE_KEYS = ("every", "growth")
_SYNC_KEYS = ("mode", *_SCHEDULE_KEYS)


def plans_for(
    experiment: Experiment, policies: Sequence[str], objective: str | None, delay: int = 0
) -> dict[str, Plan]:
    """A plan for each `NAME[,KEY=VALUE...]`, by that label. A key is a setting of the policy, or of `[sync]`.

    The file's `[policy]` settings go to the policy that it names. A schedule in the file goes to every policy that
    is not given one; with neither, each policy has its own default.
    """
    base, plans = replace(Plan.of(experiment, delay), own_aim=False), {}
    keys = experiment.spec.document() | {"objective": objective or experiment.spec.objective}
    for label in _labels(policies):
        if label in plans:
            raise InputError(f"--policy {shown(label)} is given twice")
        name, *pairs = label.split(",")
        try:
            settings = dict(map(setting_of, pairs))
            sync = _sync_table(experiment, {key: settings.pop(key) for key in _SYNC_KEYS if key in settings})
            stated = experiment.spec.policy if name == experiment.spec.policy_name else {}
            spec = parse(Spec, keys | {"policy": stated | settings | {"name": name}, "sync": sync})
            plans[label] = _without_needless_extras(replace(base, spec=spec))
            plans[label].check()
        except InputError as error:
            raise InputError(f"--policy {shown(label)}: {error}") from None
    return plans


def _labels(policies: Sequence[str]) -> list[str]:
    """Commas part policies as well as settings, which have a `=`."""
    labels: list[str] = []
    for piece in filter(None, map(str.strip, ",".join(policies).split(","))):
        labels.append(f"{labels.pop()},{piece}" if "=" in piece and labels else piece)
    if not labels:
        raise InputError("name at least one policy after --policy")
    return labels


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


def standings(results: dict[str, Result]) -> list[dict[str, Any]]:
    """A row for each policy. `excess` is its regret less that of the policy with the least, paired by trial."""
    least = min(map(final_regrets, results.values()), key=lambda regrets: regrets.mean())
    rows = []
    for label, result in results.items():
        document, excess = result.document(), final_regrets(result) - least
        leaders = zip(result.verdicts, result.true_best or [], strict=True)
        rows.append(
            {
                "policy": label,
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


def write_comparison(results: dict[str, Result], out: Path) -> None:
    """Write result.json, comparison.csv, curves.csv, and the plots of regret against rounds and against bytes."""
    out.mkdir(parents=True, exist_ok=True)
    rows, spec = standings(results), next(iter(results.values())).spec
    head = {"format": COMPARISON_FORMAT, "experiment": spec.name, "objective": spec.objective}
    documents = [result.document() | {"label": label} for label, result in results.items()]
    write_json(out / "result.json", head | {"trials": rows[0]["trials"], "policies": documents})
    write_csv(out / "comparison.csv", list(rows[0]), (row.values() for row in rows))
    curves = ((label, *row) for label, result in results.items() for row in curve_rows(result))
    write_csv(out / "curves.csv", ["policy", "round", "regret", "bytes"], curves)
    title = f"{spec.name}, objective {spec.objective} ({rows[0]['trials']:,} trials ± one standard error)"
    finals = [row["regret"] for row in rows]
    log = "y" if max(finals) > 10 * min(finals) > 0 else ""
    with plots.figure(out / "regret.png", title) as (panel,):
        for series, (label, result) in enumerate(results.items()):
            plots.curve(panel, *over_time(result), label, series)
        plots.label(panel, "Round", "Regret, all agents", "", log)
        if log:
            panel.set_ylim(bottom=min(finals) / 10)
    plot_regret_against_bytes(results, out / "regret_bytes.png", title, log)


def plot_regret_against_bytes(results: dict[str, Result], path: Path, title: str, log: str = "y") -> None:
    """Each policy's path through a run, ending in a dot. One with no wire form is a level line at its final regret."""
    with plots.figure(path, title) as (panel,):
        for series, (label, result) in enumerate(results.items()):
            regrets, colour = over_time(result)[1], plots.colour(series)
            mean, error = plots.mean_and_error(regrets[:, -1])
            if result.bytes is None:
                panel.axhline(float(mean), color=colour, linestyle=":", gid=f"{label} (no wire form)")
            else:
                spent = result.bytes.sum(1).mean(0)
                plots.curve(panel, spent, regrets, label, series)
                panel.errorbar(spent[-1], mean, error, fmt="o", color=colour, capsize=3)
        metered = any(result.bytes is not None for result in results.values())
        x_label = "Bytes so far, all agents, both ways (estimated)"
        plots.label(panel, x_label, "Regret so far, all agents", "A dot marks the horizon", log + "x" * metered)
        if log and (least := min(final_regrets(result).mean() for result in results.values())) > 0:
            panel.set_ylim(bottom=least / 10)
