import pytest

from fedbandit_protocol.errors import InputError
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.revisions import Change, revise
from fedbandit_protocol.experiment.spec import Spec

BOUNDED = {"reward": {"kind": "binary"}, "privacy": {"epsilon": 1}}


def spec_of(**keys):
    return parse(Spec, {"name": "e", "arms": ["a", "b"]} | keys)


def after(*changes, **keys):
    spec = spec_of(**keys)
    for change in changes:
        spec = revise(spec, parse(Change, change))
    return spec


def test_a_pause_a_finish_and_a_setting_can_be_undone_and_a_repeat_is_no_revision():
    done = [{"pause_arms": ["a"]}, {"finish": "b"}, {"set": {"policy.floor": 0.1, "window": 5, "sync.every": 7}}]
    spec = after(*done, *done)
    assert (spec.revision, spec.paused, spec.policy["floor"], spec.reward.window) == (4, ["a"], 0.1, 5)
    assert (spec.sync.every, spec.sync.growth) == (7, None)
    undo = {"resume_arms": ["a"], "reopen": True, "set": {"policy.floor": None, "window": None, "growth": 1.2}}
    assert after(*done, undo).model_copy(update={"revision": 1, "earlier": {}}).document() == spec_of().document()


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        ([{"pause_arms": ["a"]}, {"pause_arms": ["b"]}], {}, "at least one arm must stay in play"),
        ([{"pause_arms": ["a"]}, {"retire_arms": ["b"]}], {}, "at least one arm must stay in play"),
        ([{"pause_arms": ["aa"]}], {}, "unknown arm 'aa'"),
        ([{"pause_arms": ["a"]}, {"finish": "a"}], {}, "finished on a paused arm"),
        ([{"retire_arms": ["a"]}, {"resume_arms": ["a"]}], {}, "was retired"),
        ([{"set": {"reward.kind": "binary"}}], {}, "cannot be set"),
        ([{"set": {"policy.name": "fixed"}}], {}, "cannot be set"),
        ([{"set": {"policy.flor": 0.1}}], {}, "unknown key 'flor'.*'floor'"),
        ([{"set": {"policy.floor": 0.6}}], {}, "the most is 1/2"),
        ([{"set": {"verdict.control": "c"}}], {}, "unknown arm 'c'"),
        ([{"set": {"privacy.epsilon": 2}}], BOUNDED, "cannot be set"),
        ([{"add_arms": ["c"]}], {"values": {"a": 1, "b": 2}}, "needs one too"),
    ],
)
def test_a_revision_that_cannot_work_is_refused_with_the_reason(changes, keys, message):
    with pytest.raises(InputError, match=message):
        after(*changes, **keys)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"reward": {"half_life": 5}, "policy": {"name": "feducb-ue"}}, "half_life.*policy.name"),
        ({"objective": "personal", "context": {"age": "number"}}, "context.*objective"),
        ({"arms": 1000, "context": {"city": list(range(50))}}, "context.*arms.*the limit is"),
        ({"privacy": {"epsilon": 1}}, "privacy.*bounded"),
        (BOUNDED | {"metrics": {"m": {}}}, "privacy.*metrics"),
        (BOUNDED | {"policy": {"name": "co-ucb"}}, "privacy.*policy.name"),
        ({"reward": {"kind": "binary", "combine": "sum"}}, "combine.*kind"),
        ({"sticky": 5, "agents": 2, "horizon": 5}, "sticky.*mode"),
        ({"sync": {"watch": True}, "agents": 2, "horizon": 5}, "watch.*mode"),
        ({"values": {"a": 1, "b": "2"}}, "mixes types"),
    ],
)
def test_keys_that_cannot_go_together_are_both_named(keys, named):
    with pytest.raises(InputError, match=named):
        spec_of(**keys)
