from collections import defaultdict

import numpy as np
import pytest

from fedbandit_lab.simulation.trials import simulate
from fedbandit_protocol.experiment.parsing import parse
from fedbandit_protocol.experiment.spec import Spec
from fedbandit_protocol.reports.report_arrays import ReportArrays
from fedbandit_protocol.verdict.guardrails import GuardrailMarks, Guardrails
from fedbandit_server.operations import experiments
from fedbandit_server.storage import transfer
from fedbandit_server.storage.database import open_database
from tests.support.plans import plan_of
from tests.support.reports import ReportingSite
from tests.support.services import Replica
from tests.support.visitors import trips

ERRORS = {"errors": {"kind": "binary", "goal": "min", "limit": 0.05}}


def serve(server, site, errors, decisions=1000):
    """The arm a earns the most."""

    def rewards(arm, visitor):
        server.clock.now += 0.01
        return {None: site.random.normal(arm == "a", 0.3), "errors": site.random.random() < errors[arm]}

    return {each.arm for each in site.serve([None] * decisions, rewards)[-100:]}


def test_a_breach_pauses_the_arm_with_its_reason_and_resuming_starts_anew(server):
    server.create(arms=["a", "b", "c"], metrics=ERRORS, policy={"floor": 0.2})
    site, errors = ReportingSite(server, "x"), {"a": 0.4, "b": 0.01, "c": 0.01}
    assert serve(server, site, errors) == {"b", "c"}
    status, change = server.status(), server.call("e", experiments.list_revisions)["revisions"][-1]["change"]
    assert change["pause_arms"] == ["a"] and "past the guardrail 'errors'" in change["reason"]
    assert status["metrics"]["errors"]["breached"] == ["a"] and status["leader"] != "a"
    assert "fedbandit revise e --resume-arm a" in status["commands"]
    low, high = status["metrics"]["errors"]["intervals"][0]
    assert low < 0.4 < high < 0.9

    server.revise(resume_arms=["a"])
    assert server.status()["metrics"]["errors"]["counts"][0] == 0
    assert "a" in serve(server, site, errors | {"a": 0.0})
    assert (server.status()["metrics"]["errors"]["means"][0], server.status()["winner"]) == (0, "a")


def test_the_arm_with_the_best_figure_is_never_paused_and_cannot_win(server):
    server.create(metrics=ERRORS, policy={"floor": 0.3})
    assert serve(server, ReportingSite(server, "x"), {"a": 0.3, "b": 0.9}) == {"a"}
    status = server.status()
    assert status["spec"]["paused"] == ["b"] and status["winner"] is None
    assert any("unable to win: 'a'" in warning for warning in status["warnings"])


@pytest.mark.parametrize("sends_zeros", [False, True])
def test_a_guardrail_that_is_sent_only_the_errors_asks_for_a_default(server, sends_zeros):
    server.create(metrics=ERRORS, policy={"name": "fixed"})
    site = ReportingSite(server, "x")

    def rewards(arm, visitor):
        failed = site.random.random() < 0.3
        return {None: site.random.normal()} | ({"errors": failed} if failed or sends_zeros else {})

    site.serve([None] * 1000, rewards)
    [warning] = [each for each in server.status()["warnings"] if "unable to win" in each]
    assert ("the metric needs `default = 0`" in warning) == (not sends_zeros)


def test_a_metric_with_no_limit_is_only_watched(server):
    server.create(metrics={"errors": {"kind": "binary", "goal": "min"}}, policy={"floor": 0.3})
    serve(server, ReportingSite(server, "x"), {"a": 0.9, "b": 0.0})
    assert (server.status()["winner"], server.status()["spec"]["revision"]) == ("a", 1)
    assert server.status()["metrics"]["errors"]["means"] == pytest.approx([0.9, 0], abs=0.05)


@pytest.mark.parametrize(("kind", "limit"), [("binary", 0.05), ("binary", 0.001), ("real", 0.0)])
def test_a_guardrail_that_just_holds_is_seldom_tripped_and_one_that_does_not_always(kind, limit):
    assert trips(kind, limit, limit, trials=400, values=10**7).mean() <= 0.05
    assert trips(kind, limit, limit * 1.1 or 0.01, trials=20, values=10**7).all()


def test_a_site_whose_only_arm_is_paused_serves_on_as_it_does_in_the_simulator(server):
    agents = ["x", {"name": "y", "allowed": ["a"]}]
    server.create(agents=agents, metrics=ERRORS, policy={"floor": 0.2})
    x, y, errors = ReportingSite(server, "x"), ReportingSite(server, "y"), {"a": 0.4, "b": 0.01}
    assert serve(server, x, errors) == {"b"} and server.status()["spec"]["paused"] == ["a"]
    assert serve(server, y, errors) == {"a"}

    source = {"kind": "gaussian", "means": [1.0, 0.0], "metrics": {"errors": [0.4, 0.01]}}
    keys = {"arms": ["a", "b"], "agents": agents, "metrics": ERRORS, "sync": {"mode": "live"}, "source": source}
    trace = simulate(plan_of({"name": "thompson", "floor": 0.2}, horizon=1000, **keys), range(1), trace=True).trace
    late = trace[trace["t"] > 900]
    assert [set(late["arm"][late["agent"] == agent]) for agent in (0, 1)] == [{1}, {0}]


@pytest.mark.slow
@pytest.mark.parametrize("arms", [3, 8, 25])
def test_a_break_is_noticed_among_many_arms_and_after_one_was_added(arms, server):
    server.create(arms=["a", *map(str, range(arms - 2))], metrics=ERRORS | {"seconds": {}})
    site, errors = ReportingSite(server, "x"), defaultdict(float)
    serve(server, site, errors, 8000)
    server.revise(add_arms=["new"])
    serve(server, site, errors, 2000)
    assert "paused" not in server.status()["spec"]
    for _ in range(3):
        served = serve(server, site, errors | {"a": 0.6})
    assert server.status()["spec"]["paused"] == ["a"] and "a" not in served


def test_the_figures_and_a_recent_breach_outlast_folding_and_an_export(server):
    server.create(metrics=ERRORS, policy={"floor": 0.3})
    sites = [ReportingSite(server, name) for name in "xy"]
    for errors, decisions in ((0.0, 6000), (0.4, 300)):
        for site in sites:
            serve(server, site, dict.fromkeys("ab", errors), decisions)
    before = server.status()
    assert before["metrics"]["errors"]["breached"] == ["a", "b"] and max(before["metrics"]["errors"]["means"]) < 0.05
    server.revise(fold_agents=["x", "y"])
    with open_database("sqlite://") as engine:
        transfer.restore(engine, list(transfer.export(server._engine)))
        after = Replica(engine, server.clock).status()
    assert after["metrics"]["errors"]["breached"] == ["a", "b"] and after["delivery"] == before["delivery"]
    assert after["estimates"] == pytest.approx(before["estimates"], abs=1e-3)
    assert after["metrics"]["errors"]["means"] == pytest.approx(before["metrics"]["errors"]["means"], abs=1e-3)


def test_a_metrics_evidence_waits_for_a_batch_of_its_own_values(server):
    server.create(metrics=ERRORS, policy={"name": "fixed"})
    site, values = ReportingSite(server, "x", min_batch=50), iter([1, 0] * 20)
    site.serve(
        [None] * 400, lambda *_: {None: 1} | ({} if (value := next(values, None)) is None else {"errors": value})
    )
    sent = server.stored("x")["statistics"]
    assert any(sent["evidence"]["levels"]) and not any(
        sent["metric_evidence"]["levels"] + sent["metric_evidence"]["sums"]
    )


@pytest.mark.parametrize("gone", ["an agent", "values without evidence"])
def test_sums_that_leave_the_totals_are_no_recent_breach(gone):
    """10,000 values with no error are in the mark. Later totals hold 10,500 others, of which 4% are errors."""

    def guardrails(marks, count, rate, with_evidence, **keys):
        spec = parse(Spec, {"name": "e", "arms": 2, "metrics": ERRORS} | keys)
        reports = ReportArrays.empty(spec, (1,))
        metrics, reports.decisions[...] = reports.statistics["metrics"], 2 * count
        metrics.counts[...], metrics.means[...], metrics.variances[...] = count, rate, rate * (1 - rate)
        levels = np.array([[1], [rate], [rate * (1 - rate)], [0], [1]]) * count * with_evidence
        reports.statistics["metric_evidence"].levels[...] = levels
        return Guardrails(spec, reports, marks, np.ones(1))

    marks = guardrails(GuardrailMarks(), 10_000, 0.0, gone == "an agent").next_marks(np.array(0))
    later = guardrails(marks, 10_500, 0.04, True, removed=["y"] * (gone == "an agent"))
    assert not later.breaches["errors"].sure.any()
