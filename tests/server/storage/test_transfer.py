"""Export from SQLite, and import into SQLite or PostgreSQL."""

import json

import pytest

from fedbandit_protocol.errors import InputError
from fedbandit_server.operations import experiments, status, tables, tokens
from fedbandit_server.operations.transaction import NO_EXPERIMENT
from fedbandit_server.storage import transfer
from fedbandit_server.storage.database import open_database
from tests.support.commands import fedbandit
from tests.support.services import Replica, report


@pytest.fixture
def source(tmp_path, clock):
    """A revised live experiment with tokens."""
    with open_database(f"sqlite:///{tmp_path}/source.db") as engine:
        replica = Replica(engine, clock)
        replica.create()
        for seq in range(3):
            clock.now += 1
            replica.sync("x", report(seq, [seq + 1, 0.1], [1 / 3, 5e-324], writer="w"))
        replica.revise(add_arms=["c"])
        replica.sync("eu/Zürich", report(0, [1, 2, 3], [0.1, 0.2, 0.3]))
        replica.token = replica.call("e", tokens.issue, tokens.TokenRequest(agent="x"))["token"]
        replica.call(NO_EXPERIMENT, tokens.issue, tokens.TokenRequest(role="read"))
        replica.lines = list(transfer.export(engine))
        yield replica


def everything(replica):
    jobs = status.status, experiments.list_revisions, lambda transaction: tables.get_history(transaction, 10)
    return [replica.call("e", job) for job in jobs], replica.call(NO_EXPERIMENT, tokens.list_tokens)


def test_an_experiment_moves_whole_and_its_agents_carry_on(source, db, replica):
    with open_database(db) as engine:
        assert transfer.restore(engine, source.lines) == ["e"]
        assert list(transfer.export(engine)) == source.lines
    assert everything(replica) == everything(source)
    assert replica.call(NO_EXPERIMENT, tokens.find, tokens.digest_of(source.token.encode())) == ("agent", "e", "x")
    assert replica.create() == source.create()
    following = report(3, writer="w", id=source.status()["id"])
    assert replica.sync("x", following) == source.sync("x", following)


def test_a_lockstep_experiment_moves_in_the_middle_of_a_meeting(db, replica):
    with open_database("sqlite://") as old, open_database(db) as new:
        source = Replica(old)
        source.create(agents=["x", "y"], horizon=10)
        views = [source.sync(agent, report(seq, [seq + 1, 1])) for agent, seq in (("x", 0), ("y", 0), ("x", 1))]
        transfer.restore(new, transfer.export(old, ["e"]))
    assert replica.sync("y", report(0)) == views[1]
    assert replica.sync("y", report(1))["counts"] == [3, 2]


def test_an_existing_experiment_is_replaced_only_on_request_and_a_running_server_notices(source, db, replica):
    with open_database(db) as engine:
        transfer.restore(engine, source.lines)
        replica.sync("late", report(0))
        with pytest.raises(InputError, match="already has an experiment 'e'; --replace"):
            transfer.restore(engine, source.lines)
        assert replica.status()["view"]["agents"] == 3
        transfer.restore(engine, source.lines, replace=True)
    assert everything(replica) == everything(source)


def test_a_damaged_export_is_refused_whole(source, db, replica):
    def changed(old, new):
        assert any(old in line for line in source.lines)
        return [line.replace(old, new) for line in source.lines]

    lines = source.lines
    with open_database(db) as engine:
        for damaged, words in (
            ([], "cut short"),
            (lines[:-1], "cut short"),
            ([*lines[:-2], lines[-2][:20]], "cut short"),
            (lines[:-2] + lines[-1:], "records"),
            (lines + lines, "damaged"),
            (lines[1:], "not a file that"),
            ([*lines[:-3], lines[-2], *lines[-2:]], "twice"),
            (changed(b'"version":3', b'"version":4'), "newer fedbandit"),
            (changed(b'"counts":[1.0,2.0,3.0]', b'"counts":[1.0]'), "line 6: counts has 1"),
            (changed(b'"role":"agent"', b'"role":"admin"'), "role"),
            (changed(b'"history"', b'"story"'), "unknown kind"),
        ):
            with pytest.raises(InputError, match=words):
                transfer.restore(engine, damaged)
            assert replica.call(NO_EXPERIMENT, experiments.names) == []
        resaved = [b"\xef\xbb\xbf", *(line.replace(b"\n", b"\r\n") for line in lines), b"\r\n"]
        assert transfer.restore(engine, resaved) == ["e"]


def test_the_commands_move_an_experiment_through_a_file_or_a_pipe(source, tmp_path):
    old, new, out = f"sqlite:///{tmp_path}/source.db", f"sqlite:///{tmp_path}/new.db", tmp_path / "backup.jsonl"
    fedbandit("export", "--db", old, "--out", out)
    assert "did you mean" in fedbandit("export", "E", "--db", old, "--out", out, status=2).stderr
    assert "no database file" in fedbandit("export", "--db", new, status=2).stderr
    assert (out.read_bytes(), out.stat().st_mode & 0o777) == (b"".join(source.lines), 0o600)
    assert fedbandit("import", "-", env={"FEDBANDIT_DB": new}, input=out.read_text()).stdout == "Imported 'e'.\n"
    assert json.loads(out.read_text().partition("\n")[0]) == {"format": "fedbandit-export", "version": 3}


def test_a_history_in_which_an_agent_was_removed_moves_too(db, replica, clock):
    with open_database("sqlite://") as old, open_database(db) as new:
        source = Replica(old, clock)
        source.create()
        source.sync("x", report(0))
        source.revise(remove_agents=["x"])
        clock.now += 100
        source.sync("y", report(0))
        lines = list(transfer.export(old))
        assert any(b'"history"' in line and b'"removed"' in line for line in lines)
        transfer.restore(new, lines)
        assert list(transfer.export(new)) == lines
