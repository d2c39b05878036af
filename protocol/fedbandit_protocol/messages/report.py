"""A report: everything that leaves a site. It replaces the agent's last one, and never adds to it."""

from typing import Annotated, Any, TypeVar

from pydantic import Field

from ..experiment.limits import MAX_ARMS, MAX_EXTRAS, MAX_NUMBERS, MAX_SEQ, MAX_STATISTICS, MAX_VALUE
from ..experiment.parsing import AgentName, Model, Value

_T = TypeVar("_T")
PerArm = Annotated[list[_T], Field(max_length=MAX_ARMS, fail_fast=True)]
Seq = Annotated[int, Field(ge=0, le=MAX_SEQ)]
Count = Annotated[float, Field(ge=0, le=MAX_VALUE)]
Square = Annotated[float, Field(ge=0, le=4 * MAX_VALUE**2)]
Tag = Annotated[str, Field(pattern="^[A-Za-z0-9._-]{1,64}$")]
_Number = Annotated[float, Field(ge=-1e100, le=1e100)]
_Numbers = Annotated[list[_Number | None], Field(max_length=MAX_NUMBERS, fail_fast=True)]
_Arrays = Annotated[dict[Tag, _Numbers], Field(max_length=MAX_STATISTICS)]


class Report(Model):
    """An agent's cumulative statistics, beginning with its tally. Arrays follow the spec's order of arms."""

    seq: Seq = Field(description="Rises with each report; in lockstep, the number of the meeting")
    counts: PerArm[Count] = Field(description="Rewards seen per arm; may fall or be fractional")
    means: PerArm[Value | None] = Field(description="Their means; null where the count is 0")
    variances: PerArm[Square | None] | None = Field(None, description="Their mean squared deviations")
    decisions: Count | None = Field(None, description="Decisions made; by default, the sum of the counts")
    extras: dict[str, PerArm[_Number]] | None = Field(
        None, max_length=MAX_EXTRAS, description="A user's policy's own arrays, as [sync] extras declares them"
    )
    statistics: Annotated[dict[Tag, _Arrays], Field(max_length=MAX_STATISTICS)] | None = Field(
        None, description="The statistics besides the tally that the experiment needs, each as named arrays"
    )
    fields: Annotated[list[str], Field(max_length=64, fail_fast=True)] | None = Field(
        None, description="The view's fields that are wanted"
    )
    id: Tag | None = Field(None, description="The experiment's id; a report for another is refused")
    tag: Tag | None = Field(None, description="The briefing's tag; a report that follows an unknown one is refused")
    release: Tag | None = Field(None, description="The agent's release")
    site: AgentName | None = Field(None, description="Agents of one site count as one; by default, the agent's name")
    open: Count | None = Field(None, description="How many of the decisions still wait for their windows to close")
    surprised: bool | None = Field(None, description="Whether the agents that watch should hear of it at once")
    writer: Tag | None = Field(None, description="Names the sending process")
    replaces: Seq | None = Field(None, description="The stored seq that a new writer takes over from")

    def document(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def says_the_same(self, other: "Report") -> bool:
        """Whether the two have one tally, decisions and extras. Other statistics are not compared: they follow from
        the same outcomes, and an agent that has been upgraded in between has more of them."""
        return self._content() == other._content()

    def _content(self) -> tuple[object, ...]:
        seen = [i for i, count in enumerate(self.counts) if count]
        arms = [(i, self.counts[i], self.means[i], self.variances and self.variances[i]) for i in seen]
        return arms, self.decided, self.extras or None

    @property
    def decided(self) -> float:
        return sum(self.counts) if self.decisions is None else self.decisions
