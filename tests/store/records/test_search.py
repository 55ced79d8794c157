import random
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.create_request import parse
from trainshed.model.jobs.job import Job, PoolStatus, PoolUse, Status
from trainshed.store.database import Database
from trainshed.store.records.jobs import JobTable
from trainshed.store.records.search import JobQuery, Order, search_jobs

MOMENT = st.none() | st.integers(0, 9)
QUERIES = st.builds(
    JobQuery,
    name_contains=st.sampled_from([None, "1", "b-2"]),
    status=st.none() | st.sampled_from(Status),
    pool_status=st.sampled_from([None, None, PoolStatus.AVAILABLE]),
    created_after=MOMENT,
    created_before=MOMENT,
    modified_after=MOMENT,
    modified_before=MOMENT,
    order=st.sampled_from(Order),
    descending=st.booleans(),
)
SORT_KEYS = {
    Order.NAME: lambda job: job.name,
    Order.CREATION: lambda job: (job.created_at, job.name),
    Order.STATUS: lambda job: (job.status.value, job.created_at, job.name),
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    chance = random.Random(1)
    with closing(Database(tmp_path_factory.mktemp("search") / "state.db")) as database:
        records = JobTable(database)
        jobs = {}
        for number in range(120):
            spec = parse(TrainingJobName=f"job-{number}").spec
            times = {"created_at": chance.randrange(10), "modified_at": chance.randrange(10)}
            job = Job(
                id=spec.name,
                spec=spec,
                results=spec.output_path,
                status=chance.choice(list(Status)),
                transitions=(),
                **times,
            )
            pool = chance.choice(list(PoolStatus))
            records.insert(job, {}, {}, None)
            records.set_pool_use(job.name, PoolUse(pool="p", status=pool, keep_alive_s=1, pool_started_at=0))
            jobs[job.name] = (job, pool)
        yield database, jobs


def is_between(moment, after, before):
    return (after is None or moment > after) and (before is None or moment < before)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(QUERIES, st.integers(1, 7))
def test_pages_add_up_to_the_filtered_and_sorted_table(table, query, limit):
    database, jobs = table
    expected = [
        job
        for job, pool in jobs.values()
        if (query.name_contains or "") in job.name
        and query.status in (None, job.status)
        and query.pool_status in (None, pool)
        and is_between(job.created_at, query.created_after, query.created_before)
        and is_between(job.modified_at, query.modified_after, query.modified_before)
    ]
    expected.sort(key=SORT_KEYS[query.order], reverse=query.descending)

    pages = [search_jobs(database, query, None, limit)]
    while pages[-1].resume_after:
        pages.append(search_jobs(database, query, pages[-1].resume_after, limit))

    assert [name for page in pages for name in page.names] == [job.name for job in expected]
    assert all(len(page.names) == limit for page in pages[:-1])
