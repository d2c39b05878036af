"""The compact sync carries the plain one's values to the bit, and refuses what it cannot read."""

import zlib
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedbandit_protocol.errors import FedbanditError, Problem
from fedbandit_protocol.messages.compact import ViewPacker, pack_report, unpack_report, unpack_view
from fedbandit_protocol.messages.report import Report
from fedbandit_protocol.messages.view import View

quick = settings(derandomize=True, max_examples=100, deadline=None)
values = st.sampled_from([0.0, 1.0, 0.1]) | st.floats(-1e15, 1e15)
rows = st.lists(st.lists(values, min_size=4, max_size=4), min_size=2, max_size=5)


def report_of(seq, means):
    return Report(seq=seq, counts=[abs(mean) / 2 + 1 for mean in means], means=means, writer="w", fields=["means"])


@quick
@given(rows)
def test_each_report_is_rebuilt_from_its_changes_and_so_is_a_retry(rows):
    stored = None
    for seq, means in enumerate(rows):
        report = report_of(seq, means)
        arrived = unpack_report(pack_report(report, stored, None))
        stored = arrived.whole(stored)
        assert stored.document() == arrived.whole(stored).document() == report.document()


@quick
@given(rows, st.booleans())
def test_each_view_is_rebuilt_whether_or_not_the_server_remembers_the_last(rows, restarts):
    packer, held = ViewPacker(), None
    for means in rows:
        view = View(3, {"means": np.array([*means, np.nan])})
        asked = unpack_report(pack_report(report_of(0, means), None, held))
        held = unpack_view((ViewPacker() if restarts else packer).pack(view, ["means"], asked.held), ["means"], held)
        assert held.document() == view.document()


def test_only_the_arms_that_changed_travel():
    old, new = report_of(0, [0.1] * 1000), report_of(1, [0.2] + [0.1] * 999)
    assert len(pack_report(new, old, None)) < 40 < 9000 < len(pack_report(new, None, None))


def test_changes_to_a_report_that_is_not_stored_are_refused():
    arrived = unpack_report(pack_report(report_of(5, [1.0]), report_of(4, [2.0]), None))
    for stored in (None, report_of(3, [2.0])):
        with pytest.raises(Problem, match="full form"):
            arrived.whole(stored)


junk = st.recursive(
    st.none() | st.integers(-2, 2**63) | st.floats() | st.text(max_size=3) | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "extras", "x"]), inner),
    max_leaves=5,
)


@settings(quick, max_examples=500)
@given(st.integers(0, 10), junk)
def test_any_item_may_be_anything_and_the_worst_is_a_refusal(place, item):
    stored = report_of(0, [1.0, 2.0])
    message = [*msgpack.unpackb(pack_report(report_of(1, [1.0, 3.0]), stored, None)), {}]
    message[place] = item
    with suppress(FedbanditError):
        assert unpack_report(msgpack.packb(message)).whole(stored).seq >= 0


def test_sparse_sums_travel_compressed_and_cannot_unpack_without_bound():
    sums = [0.0] * 5000 + [1.5]
    body = pack_report(Report(seq=1, counts=[1], means=[1], statistics={"linear": {"sums": sums}}), None, None)
    assert len(body) < 200 and unpack_report(body).report.statistics == {"linear": {"sums": sums}}
    *head, options = msgpack.unpackb(body)
    options["statistics"]["linear"]["sums"] = msgpack.ExtType(1, zlib.compress(bytes(10**7)))
    with pytest.raises(Problem, match="not a compact report"):
        unpack_report(msgpack.packb([*head, options]))


def test_statistics_that_have_nothing_more_to_say_leave_the_stored_report():
    first = Report(seq=1, counts=[1], means=[1], statistics={"delivery": {"open": [1]}})
    second = Report(seq=2, counts=[2], means=[1])
    assert unpack_report(pack_report(second, first, None)).whole(first).statistics is None
