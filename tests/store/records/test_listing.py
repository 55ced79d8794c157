import random
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.create_request import parse
from trainshed.model.jobs.job import Job, PoolStatus, PoolUse, Status
from trainshed.model.resources import Kind
from trainshed.store.database import Database
from trainshed.store.records.catalog import Creation
from trainshed.store.records.jobs import JobTable
from trainshed.store.records.listing import Query, SortBy, list_page

MOMENT = st.none() | st.integers(0, 9)
QUERIES = st.builds(
    Query,
    kind=st.sampled_from([None, Kind.TRAINING]),
    name_contains=st.sampled_from([None, "1", "b-2"]),
    status=st.none() | st.sampled_from([status.value for status in Status]),
    pool_status=st.sampled_from([None, None, PoolStatus.AVAILABLE.value]),
    created_after=MOMENT,
    created_before=MOMENT,
    modified_after=MOMENT,
    modified_before=MOMENT,
    sort_by=st.sampled_from(SortBy),
    descending=st.booleans(),
)
SORT_KEYS = {
    SortBy.NAME: lambda job: job.name,
    SortBy.CREATION: lambda job: (job.created_at, job.name),
    SortBy.STATUS: lambda job: (job.status.value, job.created_at, job.name),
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
            records.insert(job, Creation({}, {}))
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
        and query.status in (None, job.status.value)
        and query.pool_status in (None, pool.value)
        and is_between(job.created_at, query.created_after, query.created_before)
        and is_between(job.modified_at, query.modified_after, query.modified_before)
    ]
    expected.sort(key=SORT_KEYS[query.sort_by], reverse=query.descending)

    pages = [list_page(database, query, None, limit)]
    while pages[-1].resume_after:
        pages.append(list_page(database, query, pages[-1].resume_after, limit))

    assert [ref.name for page in pages for ref in page.refs] == [job.name for job in expected]
    assert all(len(page.refs) == limit for page in pages[:-1])
