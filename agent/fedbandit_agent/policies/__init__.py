"""The policies that an agent can run, by name."""

import inspect
from importlib.metadata import entry_points
from pathlib import Path

from fedbandit_protocol.errors import InputError, shown, suggestion
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.policies import settings_of
from fedbandit_protocol.experiment.spec import Spec

from ..loading import load_object
from .base import Policy
from .cooperative import AaeAae, AaeLcb, CoUcb
from .feducb_ue import FedUcbUe
from .fixed import Fixed
from .thompson.policy import Thompson

__all__ = ["BUILT_IN", "SIMULATOR_ONLY", "Policy", "load_policy_class", "make_policy", "policy_names"]

BUILT_IN: dict[str, type[Policy]] = {
    policy.name: policy for policy in (Thompson, Fixed, FedUcbUe, AaeLcb, AaeAae, CoUcb)
}
SIMULATOR_ONLY = {
    "gossip-ucb": "its agents talk to each other, and it has no server",
    "pf-ucb": "its server runs the phases, and this server knows no policy",
}
_ENTRY_POINTS = "fedbandit.policies"


def policy_names() -> list[str]:
    """Every registered policy that an agent can run."""
    return list(dict.fromkeys([*BUILT_IN, *entry_points(group=_ENTRY_POINTS).names]))


def load_policy_class(name: str, folder: Path | None = None) -> type[Policy]:
    """A user's class, from a trusted `module:Class`."""
    found = load_object(name, folder)
    if not (isinstance(found, type) and issubclass(found, Policy)) or inspect.isabstract(found):
        raise InputError(f"{name!r} must be a subclass of fedbandit.Policy with a `probabilities` method")
    return found


def make_policy(spec: Spec, own: type[Policy] | None = None) -> Policy:
    """The spec's policy. Its name may come from the server, so it never causes an import: it must be a registered
    name, or name `own`, the class that this site chose to load."""
    name = spec.policy_name
    if own is not None and (name == own.name or name.partition(":")[2] == own.__qualname__):
        found = own
    elif name in BUILT_IN:
        found = BUILT_IN[name]
    elif name in SIMULATOR_ONLY:
        raise InputError(f"{name} runs only under `simulate` and `compare`: {SIMULATOR_ONLY[name]}")
    elif name in (registered := entry_points(group=_ENTRY_POINTS)).names:
        found = load_policy_class(registered[name].value)
    elif ":" in name:
        raise InputError(f"the policy {shown(name)} is code that this site has not loaded; pass it with --policy")
    else:
        nearest = suggestion(name, [*policy_names(), *SIMULATOR_ONLY])
        raise InputError(f"unknown policy {shown(name)}{nearest}", ("policy", "name"))
    return parse(found, settings_of(spec), "policy")
