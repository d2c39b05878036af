"""A metric that has a window of its own."""

import pytest

from tests.support.sites import OfflineSite

HOUR, WEEK = 3600, 7 * 86_400
KEYS = {"arms": ["a"], "reward": {"kind": "binary", "window": HOUR, "default": 0}}


def refunds(site):
    tally = site.experiment.learner.statistics["metrics"]
    return tally.counts.item(), round(tally.counts.item() * tally.means.item())


@pytest.mark.parametrize("default", [0, None])
@pytest.mark.parametrize("keeps_state", [True, False])
def test_a_refund_after_three_weeks_counts_once_and_its_decision_waits_on_disk(default, keeps_state, tmp_path):
    metric = {"kind": "binary", "window": 4 * WEEK, "default": default}
    site = OfflineSite(tmp_path if keeps_state else None, **KEYS, metrics={"refunds": metric})

    def wait(seconds):
        site.wait(seconds)
        if keeps_state:
            site.save()
            site.restart()
            site.wait(0)

    made = [site.decide(f"customer {number}") for number in range(600)]
    wait(3 * WEEK)
    records = site.experiment.ledger.records
    assert site.counts == [600] and refunds(site) == (0, 0) and records.first_in_memory == records.end
    assert site.reward(made[0].id) == "expired"
    assert [site.reward(made[1].id, metric="refunds"), site.reward(key="customer 2", metric="refunds")] == [
        "accepted"
    ] * 2
    wait(1)
    assert site.reward(made[2].id, metric="refunds") == "duplicate"
    wait(WEEK + 1)
    wait(1)
    assert site.reward(made[3].id, metric="refunds") == "expired" and site.experiment.ledger.records.first == 600
    assert refunds(site) == (2 if default is None else 600, 2) and site.counts == [600]
    site.close()


def test_a_window_may_be_shorter_than_the_rewards_and_closing_all_ends_a_long_one():
    metrics = {"slow": {"window": 5, "default": 0}, "refunds": {"window": WEEK, "default": 0}}
    site = OfflineSite(**KEYS, metrics=metrics)
    decision, statistic = site.decide(), lambda: site.experiment.learner.statistics["metrics"]
    site.wait(6)
    assert [site.reward(decision.id, metric=name) for name in ("slow", "refunds", None)] == [
        "expired",
        *["accepted"] * 2,
    ]
    assert statistic().counts.ravel().tolist() == [0, 1]
    site.site.close_all_windows()
    assert (statistic().counts.ravel().tolist(), statistic().means.ravel().tolist()) == ([1, 1], [1, 0])
    site.close()
