"""Someone looks after every sync: a tie seldom gives a winner, and a clear gap nearly always gives the true one."""

import pytest

from fedbandit_protocol.statistics.verdict.intervals import NO_WINNER
from tests.support.needs import shared_data
from tests.support.thompson_cases import clear_gaps, one_pass_of_clicks, ties, watched

TIES = ties(horizon=3000, policy={"floor": 0.05})
GAPS = clear_gaps(horizon=12_000, policy={"floor": 0.1})


@pytest.mark.parametrize("case", TIES)
def test_a_tie_seldom_gives_a_winner(case):
    assert (watched(TIES[case], range(100)).first != NO_WINNER).mean() <= 0.05


@pytest.mark.parametrize("case", [case for case in GAPS if "σ" in case and "`sites`" not in case])
def test_a_clear_gap_gives_the_true_winner(case):
    first = watched(GAPS[case], range(20)).first
    assert (first == 0).mean() >= 0.9 and not (first > 0).any()


def test_one_pass_over_a_small_log_of_real_clicks_gives_no_winner():
    assert watched(one_pass_of_clicks(shared_data("obd_random_men.csv"), seed=0), range(1)).first[0] == NO_WINNER
