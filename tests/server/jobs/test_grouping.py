"""Which jobs share a commit."""

import asyncio

import pytest

from fedbandit_server.jobs.grouping import Grouper
from fedbandit_server.operations.transaction import Job

JOB = Job("e", lambda transaction: None)


class Groups:
    """A `Grouper` whose groups are answered as they are sent, unless `answering` is off."""

    def __init__(self):
        self.sizes, self.answering = asyncio.Queue(), True
        self.grouper = Grouper(self._take)

    def _take(self, entries):
        self.sizes.put_nowait(len(entries))
        for _, future in entries if self.answering else ():
            future.set_result(None)

    async def sent_at_once(self, count):
        for _ in range(count):
            self.grouper.while_more_come(JOB)
        await asyncio.sleep(0)
        return None if self.sizes.empty() else self.sizes.get_nowait()


@pytest.mark.asyncio
async def test_a_large_fleets_syncs_wait_only_for_company_and_only_while_it_comes():
    groups = Groups()
    assert [await groups.sent_at_once(count) for count in (1, 1, 2, 64)] == [1, 1, 2, 64]
    assert await groups.sent_at_once(3) is None
    groups.grouper.at_once(JOB)
    assert await groups.sizes.get() == 4
    assert await groups.sent_at_once(1) is None
    assert await asyncio.wait_for(groups.sizes.get(), 60) == 1
    assert await groups.sent_at_once(1) == 1


@pytest.mark.asyncio
async def test_a_sync_that_comes_while_another_is_being_committed_starts_a_group():
    groups = Groups()
    groups.answering = False
    assert [await groups.sent_at_once(1) for _ in range(3)] == [1, None, None]
    assert await asyncio.wait_for(groups.sizes.get(), 60) == 2
