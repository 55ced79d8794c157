import time
from contextlib import closing

from trainshed.model.data.locations import S3Location
from trainshed.model.jobs.events import Rejected
from trainshed.model.jobs.spec import InstanceGroup, JobSpec
from trainshed.model.jobs.transitions import apply, new_job
from trainshed.store.database import Database
from trainshed.store.records.catalog import Creation
from trainshed.store.records.jobs import JobTable


def add_old_jobs(shed, count):
    """Records of failed jobs from two days ago, `old-0` and on, written straight into the index."""
    groups, long_ago = (InstanceGroup(instance_type="ml.m5.xlarge"),), time.time() - 2 * 86400
    with closing(Database(shed.home / "state.db")) as database, database.transaction():
        for n in range(count):
            spec = JobSpec(
                name=f"old-{n}",
                region="",
                role_arn="",
                image="",
                instance_groups=groups,
                output_path=S3Location("b"),
            )
            JobTable(database).insert(
                apply(new_job(spec, long_ago + n), Rejected("No."), 0), Creation({}, {})
            )
