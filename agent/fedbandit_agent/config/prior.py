"""`[policy] prior = "FILE"`: a prior from an earlier experiment's `status --json`.

It is read where the experiment's file is, and only its numbers travel, so a server can make no agent read a file.
"""

import json
from pathlib import Path
from typing import Any

from fedbandit_protocol.errors import InputError, shown

_WHERE = ("policy", "prior")
_MOST_WEIGHT = 1000
"""Unless `prior_weight` says otherwise. The world may have moved, so old rewards must not outvote new ones for long."""


def with_prior_read(keys: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The spec's keys, with such a prior as a table. Arms that the file does not list are left out."""
    policy = keys.get("policy")
    if not (isinstance(policy, dict) and isinstance(policy.get("prior"), str | dict)):
        return keys
    if isinstance(policy["prior"], dict) and not {"spec", "view"} <= policy["prior"].keys():
        return keys
    policy = dict(policy)
    if type(most := policy.pop("prior_weight", _MOST_WEIGHT)) not in (int, float) or not most > 0:
        raise InputError(f"policy.prior_weight is a number above 0, not {shown(most)}", ("policy", "prior_weight"))
    try:
        status = (
            policy["prior"]
            if isinstance(policy["prior"], dict)
            else json.loads((folder / policy["prior"]).read_bytes())
        )
        columns = zip(status["spec"]["arms"], status["view"]["estimates"], status["view"]["counts"], strict=True)
        prior = {arm: {"mean": mean, "weight": min(count, most)} for arm, mean, count in columns if mean is not None}
    except OSError as error:
        raise InputError(f"policy.prior: cannot read {shown(policy['prior'])}: {error.strerror}", _WHERE) from None
    except (ValueError, LookupError, TypeError, RecursionError):
        what = "what `fedbandit status NAME --json` prints"
        raise InputError(f"policy.prior: {shown(policy['prior'])} does not hold {what}", _WHERE) from None
    arms = keys.get("arms")
    listed = (
        {*map(str, range(min(arms, 10**5)) if isinstance(arms, int) else arms)}
        if isinstance(arms, int | list)
        else prior
    )
    if not (prior := {arm: each for arm, each in prior.items() if arm in listed}):
        raise InputError("policy.prior: the earlier experiment has no rewards for any of these arms", _WHERE)
    return keys | {"policy": policy | {"prior": prior}}
