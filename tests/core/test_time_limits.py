import asyncio

import pytest

from enki_tui.core.time_limits import time_limit


async def interrupted(clean_up):
    async def work():
        try:
            asyncio.current_task().cancel()
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await clean_up()

    await asyncio.create_task(work())


def test_a_clean_up_after_an_interrupt_can_time_out():
    async def clean_up():
        async with time_limit(0):
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(interrupted(clean_up))


def test_a_second_interrupt_just_as_the_time_ends_is_still_an_interrupt():
    async def clean_up():
        async with time_limit(0):
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
            await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(interrupted(clean_up))
