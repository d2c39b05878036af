"""Real agents and a real server name no winner among identical arms, however the world moves."""

import pytest

from tests.support.moving_world import WORLDS, names_a_winner

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("world", WORLDS)
def test_identical_arms_give_no_winner(world, shared_server, new_name):
    """Each run may name one with a chance of at most 5%, so one of the three is allowed to."""
    assert sum(names_a_winner(shared_server, new_name(), world, seed, 30_000) for seed in range(3)) <= 1


def test_the_same_agents_do_name_a_true_winner(shared_server, new_name):
    """About one run in a hundred needs more decisions. No seed prevents that, as each experiment's id is drawn anew."""
    assert sum(names_a_winner(shared_server, new_name(), "step", seed, 30_000, lead=0.05) for seed in range(5)) >= 3
