"""What a spec's left-out keys mean, and the schedule that follows from it."""

import pytest

from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.schedule import meetings
from fedbandit_protocol.experiment.sections import SyncSpec
from fedbandit_protocol.experiment.spec import Spec


@pytest.mark.parametrize(
    ("keys", "objective", "mode", "every", "growth"),
    [
        ({}, "traffic", "live", None, 1.2),
        ({"agents": 2, "horizon": 9}, "traffic", "lockstep", None, 1.2),
        ({"agents": [{"name": "x", "observes": [0]}, "y"]}, "pooled", "live", None, 1.2),
        ({"sync": {"every": 3}}, "traffic", "live", 3, None),
        ({"policy": {"name": "feducb-ue"}}, "sites", "live", 10, None),
        ({"policy": {"name": "aae-lcb"}}, "pooled", "live", 1, None),
    ],
)
def test_defaults_follow_the_policy_and_survive_being_stored(keys, objective, mode, every, growth):
    spec = parse(Spec, {"name": "e", "arms": 2} | keys)
    assert (spec.objective, spec.sync.mode, spec.sync.every, spec.sync.growth) == (objective, mode, every, growth)
    assert parse(Spec, spec.document()) == spec


def test_meetings_run_from_round_0_to_the_horizon():
    assert list(meetings(SyncSpec(every=4), 10)) == [0, 4, 8, 10]
    assert list(meetings(SyncSpec(growth=1.5), 20)) == [0, 1, 2, 3, 5, 8, 12, 18, 20]
    assert list(meetings(SyncSpec(growth=1.1), 13)) == [*range(12), 13]


@pytest.mark.parametrize(
    ("keys", "floor_ends", "floor", "half_life"),
    [
        ({}, True, 0, "auto"),
        ({"agents": 2, "horizon": 10}, False, 0, None),
        ({"policy": {"name": "fixed"}}, False, 0, None),
        ({"old_defaults": True}, False, 0, None),
        ({"policy": {"floor": 0}, "reward": {"half_life": "never"}}, False, 0, None),
        ({"objective": "personal"}, False, 0.025, "auto"),
        ({"context": {"age": "number"}}, False, 0.025, "auto"),
    ],
)
def test_what_a_left_out_floor_and_half_life_mean(keys, floor_ends, floor, half_life):
    spec = Spec.model_validate({"name": "e", "arms": 2} | keys)
    assert (spec.floor_ends, spec.floor, spec.half_life) == (floor_ends, floor, half_life)
