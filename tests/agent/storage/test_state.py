"""State that is damaged, foreign or in use is refused, and never passes for a fresh start."""

import random
import sqlite3
from contextlib import closing

import pytest

from fedbandit_agent.errors import StateError
from fedbandit_agent.storage.state import State, file_stem
from tests.support.sites import OfflineSite


def saved(folder):
    """A state with ten journal entries; its file, and what it holds."""
    site = OfflineSite(folder)
    for i in range(200):
        decision = site.decide(f"user-{i}")
        if i % 3:
            site.reward(decision.id, i)
        if i % 20 == 19:
            site.save()
    found = site.setup.state.path, content(site)
    site.close()
    return found


def content(site):
    return site.counts, site.sums, site.experiment.decider.decided, [site.decide(f"user-{i}") for i in range(200)]


def reopened(folder):
    site = OfflineSite.__new__(OfflineSite)
    try:
        site.__init__(folder)
        return content(site)
    finally:
        site.close()


def test_any_damage_is_either_harmless_or_named(tmp_path):
    path, expected = saved(tmp_path)
    whole, rng, refusals = path.read_bytes(), random.Random(1), 0
    assert reopened(tmp_path) == expected
    flips = [whole[:i] + bytes([whole[i] ^ 1 << rng.randrange(8)]) + whole[i + 1 :] for i in range(0, len(whole), 61)]
    cuts = [whole[:size] for size in range(0, len(whole), 2048)]
    for damaged in [*flips, *cuts, bytes(len(whole)), b"not a database" * 50]:
        path.write_bytes(damaged)
        try:
            assert reopened(tmp_path) == expected
        except StateError as error:
            refusals += 1
            assert str(tmp_path) in str(error) and path.read_bytes() == damaged
    assert refusals > 100


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("DELETE FROM facts WHERE name = 'ledger'", "a part is missing"),
        ("DELETE FROM facts", "a part is missing"),
        ("DELETE FROM journal WHERE id = 1", "decisions are missing"),
        ("DELETE FROM journal WHERE id = 5", "entry is missing"),
        ("DELETE FROM journal WHERE id = 10", "end is missing"),
        ("PRAGMA user_version = 99", "newer fedbandit"),
    ],
)
def test_a_missing_row_or_a_newer_format_is_refused(change, words, tmp_path):
    with closing(sqlite3.connect(saved(tmp_path)[0])) as db, db:
        db.execute(change)
    with pytest.raises(StateError, match=words):
        reopened(tmp_path)


def test_an_id_from_before_a_crash_cannot_name_a_later_decision(tmp_path):
    site = OfflineSite(tmp_path)
    kept = site.decide()
    site.save()
    lost = site.decide()
    site.restart()
    later = site.decide()
    assert [site.reward(d.id) for d in (lost, kept, later)] == ["unknown", "accepted", "accepted"]
    site.close()


def test_a_folder_takes_several_experiments_but_each_once(tmp_path):
    with closing(State(tmp_path, "one")), closing(State(tmp_path, "two")), pytest.raises(StateError, match="in use"):
        State(tmp_path, "one")
    State(tmp_path, "one").close()


def test_a_file_in_the_folders_place_is_a_clear_error(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(StateError, match="cannot keep state in"):
        State(tmp_path / "taken", "e")


def test_any_name_gives_a_plain_file_name_of_its_own():
    stems = [file_stem(name) for name in ("a", "A", "../a", "a b", "a-b", "日本", "中国", "x" * 200)]
    assert len({stem.lower() for stem in stems}) == len(stems)
    assert all(stem.replace("-", "").isalnum() and stem.isascii() and len(stem) < 60 for stem in stems)
