"""Rewards that could be lost or misplaced where two features meet, and sizes within the limits."""

import pytest

from fedbandit import Agent, InputError
from fedbandit_agent.deciding.ledger import SLICE
from fedbandit_agent.learning.outcome import Outcome, as_arrays
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.revisions import Change, revise
from tests.support.commands import fedbandit, write_file
from tests.support.services import report
from tests.support.sites import OfflineSite
from tests.support.traffic import ERRORS, fleet, look


def revised(site, **change):
    site.brief(revise(site.spec, parse(Change, change)))


@pytest.mark.parametrize("sticky", [None, 1e6])
def test_a_reward_by_key_goes_to_the_arm_that_was_last_served(sticky, tmp_path):
    site = OfflineSite(tmp_path, arms=["old", "new"], sticky=sticky)
    for seconds, arm in ((0, "new"), (10, "old"), (10, "new")):
        site.wait(seconds)
        assert {site.decide(key, [arm]).arm for key in ("now", "meanwhile")} == {arm}
    site.save()
    site.restart()
    assert site.reward(key="now", value=1) == site.reward(key="meanwhile", value=5, time=site.now - 5) == "accepted"
    assert site.sums == [5, 1]
    site.close()


@pytest.mark.parametrize("sticky", [None, 100])
def test_a_key_whose_first_decision_has_run_out_rewards_the_one_that_it_gets_then(sticky):
    site = OfflineSite(arms=["old", "new"], sticky=sticky, reward={"window": 100})
    for seconds, offer, arm in ((0, ["new"], "new"), (50, ["old"], "old"), (10, ["new"], "new"), (45, None, "old")):
        site.wait(seconds)
        assert site.decide("regular", offer).arm == arm
    assert site.reward(key="regular") == "accepted" and site.sums == [1, 0]
    site.close()


def test_a_sticky_key_that_is_back_on_its_closed_decision_rewards_no_other(tmp_path):
    site = OfflineSite(tmp_path, arms=["old", "new"], sticky=1e6, reward={"window": 10})
    site.decide("regular", ["new"])
    for _ in range(3):
        site.wait(10)
    revised(site, pause_arms=["new"])
    assert site.decide("regular").arm == "old"
    revised(site, resume_arms=["new"])
    assert site.decide("regular").arm == "new" and site.reward(key="regular") == "expired"
    site.close()


@pytest.mark.parametrize("metric", [None, "errors"])
def test_a_retry_by_key_is_a_duplicate_although_the_key_has_come_back(metric, tmp_path):
    site = OfflineSite(tmp_path, reward={"window": 60}, metrics=ERRORS)
    first = site.decide("visitor")
    site.wait(59.8)
    assert site.reward(key="visitor", metric=metric) == "accepted"
    site.save()
    site.restart()
    site.wait(0.5)
    assert site.decide("visitor").id != first.id and site.reward(key="visitor", metric=metric) == "duplicate"
    site.wait(15)
    assert site.reward(key="visitor", metric=metric) == "accepted"
    site.close()


def test_a_revision_that_a_restore_has_lost_takes_no_metric_values_with_it():
    site = OfflineSite(arms=["a", "b"], metrics=ERRORS)
    backup = site.spec

    def pause_and_resume():
        revised(site, pause_arms=["a"])
        revised(site, resume_arms=["a"])

    pause_and_resume()
    for _ in range(100):
        site.wait(0.1)
        site.reward(site.decide().id, 0, metric="errors")
    before = {name: site.experiment.learner.statistics[name].reported() for name in ("metrics", "metric_evidence")}
    site.brief(backup)
    pause_and_resume()
    for name, then in before.items():
        assert site.experiment.learner.statistics[name].reported().encoded() == then.encoded()
    assert before["metrics"].counts.sum() == 100 and before["metrics"].counts.all()


def test_a_folded_agent_cannot_be_removed_until_it_is_back():
    with fleet(2) as (server, sites):
        sites[0].play(10, {"a": 1, "b": 1})
        with pytest.raises(InputError, match="cannot be removed once it is folded"):
            server.revise(fold_agents=["0"], remove_agents=["0"])
        server.revise(fold_agents=["0"])
        with pytest.raises(InputError, match="--admit-agent"):
            server.revise(remove_agents=["0"])
        server.revise(admit_agents=["0"])
        server.revise(remove_agents=["0"])
        assert not any(server.status()["view"]["counts"])


@pytest.mark.parametrize(("keys", "min_batch", "left"), [({"privacy": {"epsilon": 0.1}}, 1, 0), ({}, 5000, 2200)])
def test_a_drain_releases_the_last_batches_and_counts_what_stays(keys, min_batch, left, shared_server, new_experiment):
    name = new_experiment(reward={"kind": "binary"}, **keys)
    with Agent(shared_server.url, name, "x", min_batch=min_batch) as agent:
        for _ in range(2200):
            agent.reward(agent.decide().id, 1)
        assert agent.drain_and_count(0)[1:] == (True, left)
    assert sum(shared_server.http.get(f"/v1/experiments/{name}").json()["view"]["counts"]) == 2200 - left


def test_messages_that_a_feed_has_lost_reach_the_delivery():
    with fleet(1) as (server, [site]):
        for arm in "aaab" * 50:
            site.decide([arm])
        site._learn(site.ledger.lost(96))
        assert look(server, [site], 1)["delivery"]["expired"] == [72, 24]


def test_windows_close_a_slice_at_a_time(monkeypatch):
    site, slices = OfflineSite(reward={"default": 0}), []
    for _ in range(4 * SLICE + 1):
        site.decide()
    monkeypatch.setattr("time.sleep", lambda _: slices.append((sum(site.counts), site.site._lock.locked())))
    site.wait(601)
    assert slices == [(SLICE * n, False) for n in (1, 2, 3, 4)] and sum(site.counts) == 4 * SLICE + 1


def test_with_context_among_a_thousand_arms_an_open_decision_keeps_few_bytes_and_its_exact_probability():
    with fleet(1, arms=1000, context={"age": "number"}, policy={}) as (_, [site]):
        people = [{"age": age} for age in site.random.normal(40, 10, 1500)]
        made = site.serve(people, lambda arm, _: {None: site.random.random() < int(arm) / 1000}, syncs=2)
    spec = site.experiment.spec
    records = list(site.ledger.records.between(0, len(made)))
    assert max(len(record.probabilities) for record in records) < 600
    tables = as_arrays(
        [Outcome(r.arm, 0, 0, r.probabilities) for r in records], spec, site.experiment.learner.rows, True
    )
    assert [tables.probabilities[t, 0, 0, r.arm] for t, r in zip(tables.tables, records, strict=True)] == [
        d.probability for d in made
    ]
    assert tables.probabilities.sum(-1) == pytest.approx(1)


def test_a_revision_of_very_many_settings_is_refused_at_once():
    with pytest.raises(InputError, match="at most 100 keys"):
        parse(Change, {"set": {"policy": {str(i): 1 for i in range(20_000)}}})


@pytest.mark.slow
@pytest.mark.parametrize("plain", [[], ["--plain"]])
def test_the_most_arms_with_real_rewards_and_the_most_metrics_run(plain, shared_server, new_name, tmp_path):
    metrics = {f"m{i}": [0.5] * 10_000 for i in range(8)}
    source = {"kind": "gaussian", "means": [0.5] * 10_000, "metrics": metrics}
    keys = {"arms": 10_000, "horizon": 2, "source": source, "metrics": {name: {} for name in metrics}}
    file = write_file(tmp_path / "e.toml", name=(name := new_name()), **keys)
    fedbandit("create", file, "--server", shared_server.url)
    fedbandit("agent", file, "--name", "x", "--server", shared_server.url, *plain)
    path = f"/v1/experiments/{name}/agents/x"
    report = shared_server.http.get(path).json()
    full = {key: [1 / 3] * len(values) for key, values in report["statistics"]["metrics"].items()}
    report = {"seq": 99, "counts": [1 / 3] * 10_000, "means": [1 / 3] * 10_000, "statistics": {"metrics": full}}
    assert shared_server.http.post(f"{path}/sync", json=report).is_success


def test_an_import_with_no_line_ends_is_refused_in_words(tmp_path):
    with (file := tmp_path / "export.jsonl").open("wb") as out:
        out.truncate(2**30)
    done = fedbandit("import", file, "--db", f"sqlite:///{tmp_path / 'x.db'}", status=2)
    assert "longer than 128 MiB" in done.stderr


def test_a_folded_agent_that_starts_again_knows_its_stored_report_for_its_own():
    """It would otherwise go on from that report, and drop all that it has saved since."""
    with fleet(0) as (server, _):
        server.sync("x", report(1, writer="first"))
        server.revise(fold_agents=["x"])
        assert server.stored("x")["writer"] == "first"
