"""What `trainshed doctor` says of a home's database and files."""

from collections.abc import Iterator

from trainshed.cli.common import output
from trainshed.cli.doctor.machine_checks import CheckResult
from trainshed.model.errors import TrainshedError
from trainshed.store.soundness import require_database
from trainshed.system.home import Home
from trainshed.upkeep.check import CheckReport, check
from trainshed.upkeep.inventory import Mismatch, is_blob

_MAX_LINES = 20
_FROM_BACKUP = "With a backup, run `trainshed doctor --repair --backup DIR`."


def examine_home(home: Home, *, in_full: bool) -> Iterator[CheckResult]:
    """Yield a result for each file that differs from the database's record, or one that says that all is well.

    Without `in_full`, the first `_MAX_LINES` such files are named, and the rest are counted.
    """
    try:
        require_database(home)  # Only a new home may lack its database.
        if not home.database.exists():
            yield CheckResult("home", "ok", "It holds nothing yet.")
            return
        report = check(home)
    except TrainshedError as error:
        yield CheckResult("home", "fault", error.message, error.hint)
    except OSError as error:
        yield CheckResult("home", "fault", f"{error}.", "Fix that, and run `trainshed doctor` again.")
    else:
        files = output.count(report.checked_files, "file")
        all_is_well = CheckResult("home", "ok", f"The database is sound, and agrees with its {files}.")
        yield from list(_results(home, report, in_full)) or [all_is_well]


def _results(home: Home, report: CheckReport, in_full: bool) -> Iterator[CheckResult]:
    shown = report.mismatches if in_full else report.mismatches[:_MAX_LINES]
    for mismatch in shown:
        yield CheckResult("home", "fault", f"{mismatch} ({mismatch.name}).", _fix_for(mismatch))
    more = len(report.mismatches) - len(shown)
    if more:
        yield CheckResult("home", "fault", f"And {more:,} more.", "`trainshed doctor --json` lists them all.")
    if report.unnamed:
        yield CheckResult(
            "home",
            "limited",
            f"The database does not name {output.count(len(report.unnamed), 'file')} in {home.objects}."
            " A crash can leave a few. Many mean that the database is older than the files.",
            f"`trainshed doctor --repair` keeps them in {home.set_aside}. Otherwise `trainshed gc` removes them.",
        )
    if report.has_stale_pins:
        detail = f"A backup did not finish, and its links in {home.backing_up} may hold disk space."
        yield CheckResult("home", "limited", detail, "Back up again, or run `trainshed doctor --repair`.")


def _fix_for(mismatch: Mismatch) -> str:
    if is_blob(mismatch.name):  # The file of an S3 object. Any other file is a job's log.
        return f"{_FROM_BACKUP} Otherwise upload it again, or delete it with `aws s3 rm`."
    return f"{_FROM_BACKUP} Otherwise those lines stay lost, and `trainshed rm` removes the job."
