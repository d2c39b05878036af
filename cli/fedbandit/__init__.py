"""Federated multi-armed bandits. These names are the whole of the public Python API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedbandit_agent.agent import Agent as Agent
    from fedbandit_agent.deciding.decider import Decision as Decision
    from fedbandit_agent.errors import StateError as StateError
    from fedbandit_agent.errors import Superseded as Superseded
    from fedbandit_agent.errors import Unreachable as Unreachable
    from fedbandit_agent.policies import Policy as Policy
    from fedbandit_agent.situation import Situation as Situation
    from fedbandit_protocol.errors import FedbanditError as FedbanditError
    from fedbandit_protocol.errors import InputError as InputError

    from .api.client import Client as Client
    from .api.comparison import Comparison as Comparison
    from .api.comparison import compare as compare
    from .api.evaluation import Evaluation as Evaluation
    from .api.evaluation import evaluate as evaluate
    from .api.planning import plan as plan
    from .api.simulation import Simulation as Simulation
    from .api.simulation import simulate as simulate

# Each is imported when first used, so that the command starts quickly and an agent stays small.
_HOMES = {
    "Agent": "fedbandit_agent.agent",
    "Client": "fedbandit.api.client",
    "Comparison": "fedbandit.api.comparison",
    "Decision": "fedbandit_agent.deciding.decider",
    "Evaluation": "fedbandit.api.evaluation",
    "FedbanditError": "fedbandit_protocol.errors",
    "InputError": "fedbandit_protocol.errors",
    "Policy": "fedbandit_agent.policies",
    "Simulation": "fedbandit.api.simulation",
    "Situation": "fedbandit_agent.situation",
    "StateError": "fedbandit_agent.errors",
    "Superseded": "fedbandit_agent.errors",
    "Unreachable": "fedbandit_agent.errors",
    "compare": "fedbandit.api.comparison",
    "evaluate": "fedbandit.api.evaluation",
    "plan": "fedbandit.api.planning",
    "simulate": "fedbandit.api.simulation",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'fedbandit' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__():
        return [*globals(), *__all__]
