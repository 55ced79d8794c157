import asyncio

from trainshed.service.process.tasks import Tasks


def test_work_that_fails_is_started_again_until_it_returns(caplog):
    async def scenario():
        failures, done, tasks = [KeyError("one"), OSError("two")], asyncio.Event(), Tasks()

        async def work():
            if failures:
                raise failures.pop()
            done.set()

        tasks.spawn(work, "sweep")
        await asyncio.wait_for(done.wait(), 60)
        await tasks.cancel()

    asyncio.run(scenario())

    assert caplog.text.count("The sweep failed") == 2
