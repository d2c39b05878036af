"""Roll-backs of the server's file, `revert`, and what else a revision may change."""

import pytest

from fedbandit import InputError
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_server.operations import spec_files
from tests.support.traffic import ERRORS, fleet, look


def start_with(server, floor):
    """The floor that is in force once the server has started with a file that has this one."""
    file = parse(Spec, {"name": "e", "arms": ["a", "b"], "reward": {"kind": "binary"}, "policy": {"floor": floor}})
    server.call("e", spec_files.apply, file)
    return server.status()["spec"]["policy"]["floor"]


def test_an_earlier_file_takes_effect_again_and_an_unchanged_one_undoes_nothing():
    with fleet(0) as (server, _):
        assert [start_with(server, floor) for floor in (0.05, 0.2, 0.05, 0.05, 0.2)] == [0.05, 0.2, 0.05, 0.05, 0.2]
        assert server.status()["spec"]["revision"] == 4
        server.revise(set={"policy.floor": 0.3})
        assert start_with(server, 0.2) == 0.3


def test_revert_goes_back_to_any_revisions_settings():
    changes = [
        {"policy.floor": 0.1, "sync.every": 7},
        {"objective": "personal", "metrics.errors.limit": 0.2},
        {"policy.floor": None, "sync.growth": 2, "metrics.errors.limit": None, "verdict.control": "a"},
    ]

    def settings():
        spec = server.status()["spec"]
        return [spec[key] for key in ("objective", "policy", "sync", "metrics")], spec.get("verdict", {}).get("control")

    with fleet(2, metrics=ERRORS) as (server, sites):
        history = [settings()]
        for change in changes:
            server.revise(set=change)
            history.append(settings())
        for turn, revision in enumerate((2, 1, 4, 3, 1), 1):
            server.revise(revert=revision)
            for site in sites:
                site.play(100, site.at_rates({"a": 0.2, "b": 0.6}), syncs=2)
            assert settings() == history[revision - 1] and sum(look(server, sites, 1)["view"]["counts"]) == 200 * turn
        for change, cause in (({"revert": 99}, "no revision 99"), ({"set": {"objective": "pooled"}}, "pooled")):
            with pytest.raises(InputError, match=cause):
                server.revise(**change)


def test_a_retired_arm_returns_with_its_rewards_and_a_finished_one_can_be_paused():
    with fleet(1) as (server, [site]):
        site.play(50, {"a": 1, "b": 0}, ["a"])
        server.revise(retire_arms=["a"])
        assert server.revise(add_arms=["a"], finish="a")["spec"]["retired"] == []
        assert server.status()["view"]["counts"] == [50, 0]
        assert "finished" not in server.revise(pause_arms=["a"])["spec"]
        site.sync()
        assert site.decide().arm == "b"
