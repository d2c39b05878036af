"""The `http` source: each arm is a URL, and the reward is the reply's latency, its success, or a number in it."""

import json
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from fedbandit_protocol.arrays import Array
from fedbandit_protocol.errors import FedbanditError, InputError, listed, shown, suggestion
from fedbandit_protocol.experiment.limits import MAX_ARMS
from fedbandit_protocol.experiment.parsing import Name
from fedbandit_protocol.experiment.sections import RewardSpec
from fedbandit_protocol.experiment.spec import Spec

from ..addresses import check_url
from ..json_path import ABSENT, value_at
from ..rows import Rows
from ..secrets import Variable, needed_secret
from .acting import ActingRewards, ActingSource
from .base import Outline, Rewards
from .fetcher import Fetcher

_HeaderName = Annotated[str, Field(pattern="^[A-Za-z0-9_-]+$")]


class Http(ActingSource):
    urls: dict[Name, Annotated[str, AfterValidator(check_url)]] = Field(min_length=1, max_length=MAX_ARMS)
    reward: Literal["latency", "success", "field"] = "latency"
    field: str | None = Field(None, min_length=1, max_length=200)
    timeout: float = Field(5.0, ge=0.001, le=3600)
    pace: float = Field(1.0, ge=0, le=86_400)
    headers: dict[_HeaderName, str] = Field(default_factory=dict, repr=False)
    headers_env: dict[_HeaderName, Variable] = Field(default_factory=dict)
    ca: str | None = Field(None, pattern="^[^\x00]+$")

    _folder: Path = PrivateAttr()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.reward == "field") != (self.field is not None):
            raise InputError('reward = "field" and `field`, which says where the number is in the reply, go together')
        if self.reward == "latency" and self.failure is not None and self.failure < self.timeout:
            raise InputError("`failure` must be at least `timeout`, or a dead URL would beat a slow one")
        if self.reward == "success" and self.failure is not None:
            raise InputError('with reward = "success" a failure is worth 0; leave out `failure`')
        return self

    def prepare(self, folder: Path, site: str | None = None) -> Outline:
        self._folder = folder.resolve()
        if site is not None:
            self.fetcher().close()
        return Outline(arms=list(self.urls))

    def fetcher(self) -> Fetcher:
        headers = self.headers | {name: needed_secret(variable) for name, variable in self.headers_env.items()}
        return Fetcher(self.urls.values(), self.timeout, headers, self._folder / self.ca if self.ca else None)

    def open(self, spec: Spec, rows: Rows) -> Rewards:
        wanted = (rows.observes & rows.allowed)[0, 0]
        if lacking := [arm for arm, used in zip(spec.arms, wanted, strict=True) if used and arm not in self.urls]:
            spare = [arm for arm in self.urls if arm not in spec.arm_index]
            raise InputError(f"source.urls has no URL for the arm {listed(lacking)}{suggestion(lacking[0], spare)}")
        return HttpRewards(self, spec, self._worth_of_failure(spec.reward))

    def _worth_of_failure(self, rules: RewardSpec) -> float:
        """No reward is worse than a failure's, unless the user says so."""
        if self.reward == "latency":
            if rules.goal != "min" or rules.kind != "real":
                raise InputError('latency is a real reward that should be low: under [reward], set goal = "min"')
            return self.timeout if self.failure is None else self.failure
        if self.reward == "success":
            if rules.goal != "max" or rules.bounds[0] > 0 or rules.bounds[1] < 1:
                raise InputError('success is 1 and failure 0: under [reward], set kind = "binary" and goal = "max"')
            return 0.0
        if self.failure is not None:
            return self.failure
        if rules.kind == "real" and (rules.min if rules.goal == "max" else rules.max) is None:
            raise InputError("say what a failed request is worth: set `failure` under [source] to a poor reward")
        return rules.bounds[rules.goal == "min"]


class HttpRewards(ActingRewards):
    def __init__(self, source: Http, spec: Spec, failure: float) -> None:
        super().__init__(spec, source.pace, failure)
        self._source = source
        self._fetcher: Fetcher | None = None

    def pull(self, arms: Array, step: int, taken: Array | None) -> Array:
        self._fetcher = self._fetcher or self._source.fetcher()  # a fault in the settings is no arm's failure
        return super().pull(arms, step, taken)

    def act(self, arm: str) -> float | None:
        source = self._source
        if arm not in source.urls:
            return None  # it is not observed here
        assert self._fetcher
        reply = self._fetcher.get(source.urls[arm])
        if not 200 <= reply.status < 300:
            raise FedbanditError(f"the reply's status is {reply.status}")
        if source.field is None:
            return reply.seconds if source.reward == "latency" else 1.0
        try:
            value = value_at(json.loads(reply.body), source.field)
        except (ValueError, RecursionError):
            raise FedbanditError("the reply is not JSON, or is longer than 1 MiB") from None
        if not isinstance(value, int | float):
            found = "nothing" if value is ABSENT else shown(value)
            raise FedbanditError(f"the reply has {found} at {source.field!r}, not a number")
        return value

    def close(self) -> None:
        if self._fetcher:
            self._fetcher.close()
