"""The experiment file: the shared spec, and the site's own sections, which never travel."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field

from fedbandit_protocol.errors import InputError, shown, suggestion
from fedbandit_protocol.experiment.parsing import ExperimentName, Model, dotted, parse
from fedbandit_protocol.experiment.sections import PrivacySpec
from fedbandit_protocol.experiment.spec import DEFAULT_POLICY, Spec

from ..feeds import FEEDS, Feed
from ..policies import SIMULATOR_ONLY, Policy, load_policy_class, make_policy
from ..rows import Rows
from ..secrets import Variable
from ..sources import Outline, Source, sources_for
from .prior import with_prior_read
from .toml_file import line_of, read_toml

_Section = TypeVar("_Section", bound=Model)


class SiteSettings(Model):
    """The top-level keys that are the site's own."""

    name: ExperimentName
    min_batch: int = Field(1, ge=1, le=10**9)
    max_open: int = Field(250_000, ge=1, le=10**8)
    token_env: Variable = "FEDBANDIT_TOKEN"
    decision_log: str | None = Field(None, pattern="^[^\x00]+$")


@dataclass(frozen=True)
class SiteFile:
    """A file as one site reads it: any of the spec's keys may be missing."""

    path: Path
    text: str = field(repr=False)
    keys: dict[str, Any]
    """The spec's keys, as given."""
    site: SiteSettings
    source: Source | None
    feeds: list[Feed]
    document: dict[str, Any] = field(repr=False)
    """All its keys, as given."""
    policy_class: type[Policy] | None = None
    """The policy, where Python code has given the class itself."""

    @property
    def epsilon(self) -> float | None:
        """The least privacy that this site accepts."""
        return float(self.keys["privacy"]["epsilon"]) if "privacy" in self.keys else None

    def own_policy(self) -> type[Policy] | None:
        """The user's class, if the file names one as `module:Class`."""
        if self.policy_class is not None:
            return self.policy_class
        policy = self.keys.get("policy")
        name = policy.get("name") if isinstance(policy, dict) else None
        return load_policy_class(name, self.path.parent) if isinstance(name, str) and ":" in name else None


@dataclass(frozen=True)
class Experiment:
    """A whole experiment, with the keys that its table supplies filled in."""

    file: SiteFile
    spec: Spec
    notes: list[str]
    """Warnings and remarks for the user."""
    one_pass: bool
    """Whether the horizon was left out, and is the length of one pass over a source that runs out."""

    def policy(self) -> Policy:
        return make_policy(self.spec, self.file.own_policy())

    def playable(self) -> Source:
        """The source, once it is clear that the file has all that `run` and `simulate` need."""
        needs = {"[source]": self.file.source, "`agents`": self.spec.agents, "`horizon`": self.spec.horizon}
        if self.file.source is None or None in (self.spec.agents, self.spec.horizon):
            missing = " and ".join(name for name, value in needs.items() if value is None)
            raise InputError(f"{self.file.path}: playing an experiment here needs {missing}")
        return self.file.source


def read_site_file(path: Path) -> SiteFile:
    return site_file_of(path, *read_toml(path))


def site_file_of(path: Path, text: str, keys: dict[str, Any], policy_class: type[Policy] | None = None) -> SiteFile:
    with blaming(path, text):
        known = [*Spec.model_fields, *SiteSettings.model_fields, "source", "feeds"]
        for key in keys:
            if key not in known:
                raise InputError(f"unknown key {shown(key)}{suggestion(key, known)}", (key,))
        site = parse(SiteSettings, {key: keys[key] for key in SiteSettings.model_fields if key in keys})
        source = _section(sources_for(keys["source"]), keys["source"], "source") if "source" in keys else None
        if not isinstance(tables := keys.get("feeds", []), list):
            raise InputError("write each feed as a [[feeds]] table, with double brackets", "feeds")
        feeds = [_section(FEEDS, table, "feeds", i) for i, table in enumerate(tables)]
        shared = with_prior_read({key: keys[key] for key in Spec.model_fields if key in keys}, path.parent)
        if "privacy" in shared:
            parse(PrivacySpec, shared["privacy"], "privacy")
    return SiteFile(path, text, shared, site, source, feeds, keys, policy_class)


def load_experiment(path: Path) -> Experiment:
    """Read and check a file that describes a whole experiment."""
    return experiment_of(read_site_file(path))


def experiment_of(file: SiteFile) -> Experiment:
    outline = file.source.prepare(file.path.parent) if file.source else Outline()
    with blaming(file.path, file.text):
        keys = _with_source_keys(file.keys, outline)
        spec = parse(Spec, keys)
        one_pass = spec.horizon is None and outline.supply is not None
        if one_pass:
            spec = parse(Spec, keys | {"horizon": outline.rounds_for_one_pass(spec)})
        notes = [*outline.notes, *_limits_without_a_goal(spec)]
        if ":" not in spec.policy_name and spec.policy_name not in SIMULATOR_ONLY:
            notes += make_policy(spec).check(spec)
        if file.source and spec.agents:
            (rewards := file.source.open(spec, Rows.of(spec, [0], [0]))).close()
            if rewards.change_rounds and _never_forgets_by_default(spec):
                notes.append(_NEVER_FORGETS)
    return Experiment(file, spec, notes, one_pass)


_NEVER_FORGETS = 'the means change, and in lockstep thompson never forgets; see [reward] half_life = "auto"'


def _never_forgets_by_default(spec: Spec) -> bool:
    return spec.policy_name == DEFAULT_POLICY and spec.half_life is None and spec.reward.half_life is None


def _limits_without_a_goal(spec: Spec) -> Iterator[str]:
    for name, metric in spec.metrics.items():
        if metric.limit is not None and "goal" not in metric.model_fields_set:
            yield (
                f"the guardrail {shown(name)} has no `goal`, so it pauses the arms that fall below "
                f'{metric.text(metric.limit)}; for errors and the like, write goal = "min"'
            )


@contextmanager
def blaming(path: Path, text: str) -> Iterator[None]:
    """Put the file's name before an error, and its line where the error is about a key whose place is clear."""
    try:
        yield
    except InputError as error:
        line = line_of(error, text) if error.key else None
        raise InputError(f"{path}{f', line {line}' if line else ''}: {error}") from None


def _section(kinds: Mapping[str, type[_Section]], table: object, *location: str | int) -> _Section:
    where = dotted(location)
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table", location)
    if "kind" not in table:
        raise InputError(f"{where}: the key 'kind' is missing; it is one of {', '.join(kinds)}", location)
    kind = table["kind"]
    if not isinstance(kind, str) or kind not in kinds:
        raise InputError(f"{where}: unknown kind {shown(kind)}{suggestion(str(kind), kinds)}", (*location, "kind"))
    return parse(kinds[kind], table, *location)


def _with_source_keys(keys: dict[str, Any], outline: Outline) -> dict[str, Any]:
    """The keys with the `arms`, `agents` and `observes` that they leave to the source."""
    if outline.arms is None:
        return keys
    if outline.observes is None and not outline.shared:
        return {"arms": outline.arms} | keys
    keys = {"arms": outline.arms, "agents": 1 if outline.observes is None else list(outline.observes)} | keys
    bare = parse(Spec, keys)
    known = {*outline.arms, *bare.retired}
    if (arm := next((arm for arm in bare.arms if arm not in known), None)) is not None:
        raise InputError(f"the source has no rewards for the arm {shown(arm)}{suggestion(arm, outline.arms)}", "arms")
    if outline.observes is None:
        return keys
    agents = []
    for agent in bare.agents or []:
        if agent.name not in outline.observes:
            nearest = suggestion(agent.name, outline.observes)
            raise InputError(f"the source has no rewards for the agent {shown(agent.name)}{nearest}", "agents")
        has = set(outline.observes[agent.name])
        partial = agent.observes is None and not has.issuperset(bare.arms)
        observes = {"observes": [arm for arm in bare.arms if arm in has]} if partial else {}
        agents.append(agent.model_dump(exclude_defaults=True) | observes)
    return keys | {"agents": agents}
