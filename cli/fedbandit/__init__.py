"""Federated multi-armed bandits. These names are the whole of the public Python API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedbandit_agent.errors import StateError as StateError
    from fedbandit_agent.errors import Superseded as Superseded
    from fedbandit_agent.errors import Unreachable as Unreachable
    from fedbandit_agent.learning.ledger import Decision as Decision
    from fedbandit_agent.policies import Policy as Policy
    from fedbandit_agent.policies import Situation as Situation
    from fedbandit_agent.running.agent import Agent as Agent
    from fedbandit_protocol.errors import FedbanditError as FedbanditError
    from fedbandit_protocol.errors import InputError as InputError

# Each is imported when first used, so that the command starts quickly.
_HOMES = {
    "Agent": "fedbandit_agent.running.agent",
    "Decision": "fedbandit_agent.learning.ledger",
    "FedbanditError": "fedbandit_protocol.errors",
    "InputError": "fedbandit_protocol.errors",
    "Policy": "fedbandit_agent.policies",
    "Situation": "fedbandit_agent.policies",
    "StateError": "fedbandit_agent.errors",
    "Superseded": "fedbandit_agent.errors",
    "Unreachable": "fedbandit_agent.errors",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'fedbandit' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__():
        return [*globals(), *__all__]
