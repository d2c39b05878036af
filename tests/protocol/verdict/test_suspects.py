import numpy as np

from tests.support.privacy_cases import like_sites_draw_a_warning, verdict_on


def test_the_site_whose_false_report_turns_the_leader_is_named_with_the_command():
    verdict = verdict_on([[20_000] * 2] * 6 + [[1e9] * 2], [[0.3, 0.2]] * 6 + [[0, 1]])
    assert "The site '6' is far out of line" in " ".join(verdict.warnings)
    assert "fedbandit revise shop --remove-agent 6" in verdict.commands


def test_an_odd_site_that_the_leader_does_not_rest_on_is_not():
    verdict = verdict_on([[20_000] * 2] * 6 + [[1000] * 2], [[0.3, 0.2]] * 6 + [[0, 1]])
    assert verdict.leader == "0" and "out of line" not in " ".join(verdict.warnings)


def test_like_sites_seldom_are():
    assert np.mean([*map(like_sites_draw_a_warning, range(300))]) <= 0.01
