"""A briefing: what the server tells one agent about its experiment."""

from typing import Any

from ..experiment.parsing import Model
from ..experiment.spec import Spec


class Briefing(Model):
    """`spec.agents` holds the agent's own entry alone, so a briefing's size does not grow with the fleet."""

    id: str
    spec: Spec
    position: int | None = None
    """The agent's place in the experiment's list of agents, if there is a list."""
    agents: int | None = None
    """The length of that list."""
    tag: str | None = None
    """It stands for this very revision. After a backup has been restored, a number may stand for another."""

    def document(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


def briefing_document(experiment_id: str, spec: Spec, agent: str, tag: str | None = None) -> dict[str, Any]:
    """The briefing of an agent that takes part in the experiment."""
    document: dict[str, Any] = {
        "id": experiment_id,
        "spec": spec.model_dump(exclude={"agents", "removed"}, exclude_none=True),
    }
    if spec.agents is None:
        return document | {"tag": tag}
    position = spec.agent_index[agent]
    own = {"agents": [spec.agents[position].document()]}
    return document | {"spec": document["spec"] | own, "position": position, "agents": len(spec.agents), "tag": tag}
