"""Which jobs share a commit."""

import asyncio

import pytest

from fedbandit_server.operations.running.grouping import Grouper
from fedbandit_server.operations.transaction import Job

JOB = Job("e", lambda transaction: None)


@pytest.mark.asyncio
async def test_a_large_fleets_syncs_wait_only_for_company_and_only_while_it_comes():
    sizes = asyncio.Queue()
    groups = Grouper(lambda entries: sizes.put_nowait(len(entries)))

    async def sent_at_once(count):
        for _ in range(count):
            groups.while_more_come(JOB)
        await asyncio.sleep(0)
        return None if sizes.empty() else sizes.get_nowait()

    assert [await sent_at_once(count) for count in (1, 1, 2, 64)] == [1, 1, 2, 64]
    assert await sent_at_once(3) is None
    groups.at_once(JOB)
    assert await sizes.get() == 4
    assert await sent_at_once(1) is None
    assert await asyncio.wait_for(sizes.get(), 60) == 1
    assert await sent_at_once(1) == 1
