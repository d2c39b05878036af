"""Following a file through rotation, truncation and half-written lines."""

import math
import os
import random
import shutil
import time

import pytest

from fedbandit_agent.feeds.jsonl import feed as jsonl
from tests.support.brokers import LogFile
from tests.support.inboxes import Recorder, make_feed, rewards
from tests.support.servers import eventually


class Rig:
    """A file, its writer and a feed. `play` does things while the feed is between two looks, or is not running."""

    def __init__(self, folder):
        self.file, self.inbox, self.sent = LogFile(folder), Recorder(folder), []
        self.path, self.settings = self.file.path, self.file.settings
        self._clock = time.time_ns() - 10**12

    def write(self, count=2):
        keys = [str(len(self.sent) + i) for i in range(count)]
        self.file.send(*rewards(*keys))
        self.sent += keys
        self._stamp(self.path)

    def _stamp(self, path):
        """Files' times are coarse, and real rotations are not milliseconds apart."""
        self._clock += 10**8
        os.utime(path, ns=(self._clock, self._clock))

    def _shifted(self):
        for number in range(len(list(self.path.parent.glob("rewards.jsonl.*"))), 0, -1):
            os.rename(f"{self.path}.{number}", f"{self.path}.{number + 1}")
        return f"{self.path}.1"

    def rename(self):
        self.path.rename(self._shifted())
        self.path.touch()
        self._stamp(self.path)

    def copy_and_truncate(self):
        self._stamp(shutil.copyfile(self.path, self._shifted()))
        os.truncate(self.path, 0)
        self._stamp(self.path)

    def replace_with_copy(self):
        os.replace(shutil.copy2(self.path, self.path.with_name("new")), self.path)

    def play(self, steps):
        """`look` lets the feed catch up, and `restart` stops it until the next of either."""
        stop = Steps(self, iter(steps))
        while not stop.ended:
            stop.restart = False
            make_feed(self.settings, self.path.parent).follow(self.inbox, stop)
            stop.advance()


class Steps:
    """A stop event that does the next steps whenever the feed has nothing to read."""

    def __init__(self, rig, steps):
        self._rig, self._steps, self.restart, self.ended = rig, steps, False, False

    def is_set(self):
        return self.restart

    def wait(self, seconds):
        self.advance()
        return self.restart

    def advance(self):
        for step in self._steps:
            self.restart |= step == "restart"
            if step in ("look", "restart"):
                return
            getattr(self._rig, step)()
        self.restart = self.ended = True


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "LINGER_SECONDS", math.inf)  # however slow the test, a rotated file is still followed
    return Rig(tmp_path)


@pytest.mark.parametrize("down", [[], ["restart"]], ids=["running", "down"])
@pytest.mark.parametrize("rotate", ["rename", "copy_and_truncate", "replace_with_copy"])
@pytest.mark.parametrize("times", [1, 3])
def test_lines_written_just_before_a_rotation_are_read_once_and_in_order(rig, down, rotate, times):
    rig.play(["write", "look", *down, *["write", rotate] * times, "write", "write", "write", "look"])
    assert rig.inbox.keys == rig.sent


@pytest.mark.parametrize("seed", range(60))
def test_any_order_of_writing_rotating_and_restarting_gives_each_line_once(rig, seed, monkeypatch):
    monkeypatch.setattr(jsonl, "LINGER_SECONDS", math.inf if seed % 2 else 0)
    choices = ["write"] * 4 + ["look", "look", "restart", "rename", "copy_and_truncate"]
    rig.play(["write", "look", *random.Random(seed).choices(choices, k=40), "look", "look"])
    assert (rig.inbox.keys, rig.inbox.invalid) == (rig.sent, 0)


@pytest.mark.parametrize("down", [[], ["restart"]], ids=["running", "down"])
def test_a_file_that_was_truncated_and_has_outgrown_its_old_length_is_read_from_its_start(rig, down):
    rig.truncate = lambda: os.truncate(rig.path, 0)
    rig.play(["write", "look", *down, "truncate", "write", "write", "look"])
    assert rig.inbox.keys == rig.sent
    assert "any unread lines are lost" in rig.inbox.warnings[0]


def test_a_copy_from_before_the_last_read_is_no_news(rig):
    rig.copy = lambda: shutil.copyfile(rig.path, f"{rig.path}.1")
    rig.truncate = lambda: os.truncate(rig.path, 0)
    rig.play(["write", "look", "copy", "write", "look", "truncate", "look", "write", "look"])
    assert rig.inbox.keys == rig.sent


def test_files_rotated_before_the_first_start_and_other_files_are_left_alone(rig):
    rig.write()
    rig.rename()
    rig.litter = lambda: [rig.path.with_name(name).write_text("{}\n") for name in ("rewards-2.jsonl", "rewards.jsonl~")]
    rig.play(["litter", "look", "write", "rename", "look"])
    assert (rig.inbox.keys, rig.inbox.invalid) == (["2", "3"], 0)


def test_start_at_the_end_skips_history_but_only_once(rig):
    rig.settings |= {"start": "end"}
    rig.write()
    rig.play(["restart", "write", "look"])
    assert rig.inbox.keys == ["2", "3"]


def test_a_writer_may_go_on_in_a_renamed_or_deleted_file(rig):
    with rig.path.open("a", buffering=1) as old, rig.inbox.following(rig.settings):
        rig.path.unlink()
        rig.file.send(*rewards("new"))
        rig.inbox.wait_for("new")
        print(*rewards("late"), file=old)
        rig.inbox.wait_for("late")
    assert rig.inbox.keys == ["new", "late"]


def test_a_line_waits_for_its_end_through_a_restart(rig):
    with rig.path.open("ab", buffering=0) as file:
        file.write(b'\xef\xbb\xbf{"key": "a", "value": 1}\r\n\r\n{"key": "b", "value": 1')
        rig.play(["look"])
        assert rig.inbox.keys == ["a"]
        file.write(b"2}")
        rig.play(["look"])
        assert [event.value for event in rig.inbox.events] == [1, 12]
        file.write(b"\n")
        rig.play(["look"])
    assert (rig.inbox.keys, rig.inbox.invalid) == (["a", "b"], 0)


def test_a_cut_line_at_the_end_of_a_rotated_file_is_set_aside(rig, monkeypatch):
    monkeypatch.setattr(jsonl, "LINGER_SECONDS", 0)
    rig.path.write_text('{"key": "a", "val')
    rig.play(["look", "rename", "write", "look"])
    assert (rig.inbox.keys, rig.inbox.invalid) == (rig.sent, 1)


def test_an_endless_line_is_one_bad_message_and_a_hole_is_none(rig):
    rig.path.write_bytes(b"\0" * 3_000_000 + b'{"key": "a", "value": 1}\n' + b"x" * 3_500_000 + b"\n")
    rig.play(["write", "look"])
    assert (rig.inbox.keys, rig.inbox.invalid) == (["a", *rig.sent], 1)


def test_a_file_that_does_not_exist_yet_is_no_backlog(tmp_path):
    inbox, path = Recorder(tmp_path), tmp_path / "later" / "x.jsonl"
    with inbox.following({"kind": "jsonl", "path": "later/x.jsonl"}):
        assert "to appear" in inbox.message
        path.parent.mkdir()
        path.write_text(rewards("a")[0])
        inbox.wait_for("a")
        eventually(lambda: inbox.message is None)


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_lines_may_end_in_cr_and_have_fields_of_their_own_but_no_misspelt_one(end, tmp_path):
    lines = ['{"key": "a", "value": 1, "timestamp": 5, "item": "hat"}', '{"key": "b", "value": 1, "metrc": "errors"}']
    (path := tmp_path / "r.jsonl").write_bytes(end.join([*lines, *rewards("c"), ""]).encode())
    with (inbox := Recorder(tmp_path)).following({"kind": "jsonl", "path": str(path)}):
        assert (inbox.keys, inbox.invalid) == (["a", "c"], 1) and "did you mean 'metric'" in inbox.aside.read_text()
