"""`[privacy]` at a site: its noise, what it sends, and an audit of both."""

import random
from fractions import Fraction

import numpy as np
import opendp.prelude as opendp
import pytest

from fedbandit import Agent, FedbanditError, InputError
from fedbandit_agent.privacy import noise
from fedbandit_agent.privacy.noise import discrete_laplace
from tests.support import audit
from tests.support.commands import fedbandit, write_file
from tests.support.sites import OfflineSite

PRIVATE = {"reward": {"kind": "binary"}, "privacy": {"epsilon": 1.0}}


def largest_gap(ours, theirs):
    """Between the two samples' distribution functions."""
    points = np.union1d(ours, theirs)
    return np.abs(
        np.subtract(*(np.sort(each).searchsorted(points, "right") / len(each) for each in (ours, theirs)))
    ).max()


@pytest.mark.parametrize("rate", [Fraction(1), Fraction(0.3), Fraction(5, 2), Fraction(1, 2**16)], ids=float)
def test_the_noise_is_distributed_as_opendps(rate):
    """OpenDP takes no seed. Like samples of this size are 0.03 apart less than once in ten million times."""
    opendp.enable_features("contrib")
    space = opendp.vector_domain(opendp.atom_domain(T=int)), opendp.l1_distance(T=int)
    theirs, below = opendp.m.make_laplace(*space, scale=float(1 / rate))([0] * 20_000), random.Random(1).randrange
    assert largest_gap([discrete_laplace(rate, below) for _ in range(20_000)], theirs) < 0.03
    assert largest_gap([discrete_laplace(2 * rate, below) for _ in range(5000)], theirs) > 0.05


@pytest.mark.parametrize("form", audit.FORMS)
@pytest.mark.slow
def test_the_audit_finds_no_more_than_epsilon(form):
    assert audit.epsilon_at_least(100, form=form, risk=1e-6) <= audit.EPSILON


@pytest.mark.parametrize(("fault", "form", "runs"), audit.QUICKEST)
@pytest.mark.slow
def test_the_audit_finds_a_planted_fault(fault, form, runs):
    assert audit.epsilon_at_least(runs, fault, form) > audit.EPSILON


def reported(site, rewards):
    for value in rewards:
        site.reward(site.decide(arms=["a"]).id, value)
    site.wait(601)
    site.experiment.make_report(1, site.now)
    return site.experiment.report


def test_only_whole_batches_leave_and_a_release_is_never_drawn_again(tmp_path):
    site = OfflineSite(tmp_path, reward={"min": 10, "max": 20}, privacy={"epsilon": 1.0})
    assert reported(site, [15] * 15).counts == [0] * 4
    first = reported(site, [15])
    assert first.counts[0] == 16 and first.means[0] != 15 and not any(first.statistics["evidence"]["sums"])
    site.save()
    site.restart()
    again = reported(site, [20] * 31)
    assert (again.counts, again.means) == (first.counts, first.means) and reported(site, [20]).counts[0] == 48
    site.close()


def test_a_report_depends_on_the_rewards_only_through_each_releases_sum(monkeypatch):
    """Within an epoch, one site's successes come first and the other's last. The unreleased rewards differ too."""
    monkeypatch.setattr(noise, "discrete_laplace", lambda rate, below: 1)

    def report(first):
        site = OfflineSite(arms=["a", "b"], verdict={"control": "a"}, **PRIVATE)
        made = sorted((site.decide() for _ in range(32)), key=lambda decision: decision.arm)
        for place, decision in enumerate(made):
            site.reward(decision.id, float(place in ((0, 1, 31) if first else (3, 4, 29))))
        site.wait(601)
        for _ in range(20):
            site.reward(site.decide().id, float(first))
        site.wait(601)
        site.experiment.make_report(1, site.now)
        return site.experiment.report

    assert report(True) == report(False) and all(report(True).statistics["evidence"]["sums"])


def test_the_seed_does_not_fix_an_agents_noise():
    keys = {"seed": 1, "reward": {"min": 0, "max": 1}, "privacy": {"epsilon": 1.0}}
    assert len({reported(OfflineSite(**keys), [0.5] * 16).means[0] for _ in range(5)}) > 1


@pytest.mark.parametrize("theirs", [{}, {"privacy": {"epsilon": 1.5}}])
def test_a_site_refuses_less_privacy_than_it_asks_for(theirs, shared_server, new_experiment, tmp_path):
    name = new_experiment(reward={"kind": "binary"}, **theirs)
    with pytest.raises(InputError, match="asks for privacy with epsilon = 1"):
        Agent(shared_server.url, name, "x", epsilon=1)
    file = write_file(tmp_path / "e.toml", name=name, privacy={"epsilon": 1.0})
    arguments = "--name", "x", "--server", shared_server.url, "--listen", "127.0.0.1:0", "--no-state"
    assert "asks for privacy" in fedbandit("agent", file, *arguments, status=2).stderr
    assert shared_server.http.get(f"/v1/experiments/{name}").json()["traffic"]["syncs"] == 0


def test_a_later_briefing_cannot_weaken_it():
    site = OfflineSite(**PRIVATE)
    for privacy in (None, site.spec.privacy.model_copy(update={"epsilon": 2.0})):
        with pytest.raises(FedbanditError, match="privacy"):
            site.brief(site.experiment.spec.model_copy(update={"privacy": privacy, "revision": 2}))
        assert site.experiment.spec.privacy.epsilon == 1


def test_a_takeover_goes_on_from_the_releases_and_status_shows_epsilon(shared_server, new_experiment):
    name, seen = new_experiment(**PRIVATE), []
    for _ in range(3):
        with Agent(shared_server.url, name, "x", epsilon=2) as agent:
            for _ in range(0 if seen else 40):
                agent.reward(agent.decide(arms=["a"]).id, 1)
        report = shared_server.http.get(f"/v1/experiments/{name}/agents/x").json()
        seen.append((report["counts"], report["means"]))
    assert seen[0][0][0] >= 16 and seen == [seen[0]] * 3
    assert "ε = 1" in fedbandit("status", name, "--server", shared_server.url).stdout
