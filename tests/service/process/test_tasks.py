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


def test_a_task_that_loses_its_cancellation_is_ended_all_the_same():
    lost = []

    async def work():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            lost.append("once")
        await asyncio.Event().wait()

    async def main():
        tasks = Tasks()
        tasks.spawn(work, "poll")
        await asyncio.sleep(0)
        await tasks.cancel()
        return asyncio.all_tasks() - {asyncio.current_task()}

    assert (asyncio.run(main()), lost) == (set(), ["once"])
