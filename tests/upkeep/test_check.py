import json
import os
import shutil

from support.homes import file_of, trainshed
from support.shed import BUCKET, Shed
from trainshed.cli.doctor.home_checks import examine_home
from trainshed.system.home import Home
from trainshed.upkeep.backup import back_up
from trainshed.upkeep.check import repair


def examine(home):
    return list(examine_home(Home(home), in_full=True))


def test_doctor_names_each_mismatch_and_mends_it_from_a_backup(home, tmp_path):
    assert [result.status for result in examine(home)] == ["ok"]
    back_up(Home(home), tmp_path / "backup")
    file_of(home, b"1,2,3").write_text("1,")
    shutil.rmtree(home / "logs")

    rows, log = examine(home)

    assert f"s3://{BUCKET}/rows has 2 bytes in place of 5" in rows.detail
    assert "the log trained/algo-1" in log.detail
    assert all(result.status == "fault" and "--repair --backup" in result.cure for result in (rows, log))

    shed = Shed(home)
    results = json.loads(shed.cli("doctor", "--repair", "--backup", tmp_path / "backup", "--json").stdout)

    assert [result["status"] for result in results if result["name"] == "home"] == ["ok"]
    assert (shed.get("rows"), shed.printed("trained")) == (b"1,2,3", ["trained"])
    assert [path.read_text() for path in home.glob("set-aside/objects/*/*")] == ["1,"]


def test_files_that_an_older_database_does_not_name_outlast_gc_once_repaired(home):
    older = (home / "state.db").read_bytes()
    shed = Shed(home)
    shed.put("newer", "unnamed")
    shed.close()
    (home / "state.db").write_bytes(older)
    os.utime(file_of(home, b"unnamed"), (0, 0))
    (home / "backing-up").mkdir()

    unnamed, pins = examine(home)
    assert ("does not name 1 file" in unnamed.detail, "did not finish" in pins.detail) == (True, True)

    list(repair(Home(home), None))
    assert [result.status for result in examine(home)] == ["ok"]
    trainshed(home, "gc")
    assert [path.read_text() for path in home.glob("set-aside/objects/*/*")] == ["unnamed"]


def test_doctor_names_a_missing_database(home):
    (home / "state.db").unlink()

    (result,) = examine(home)

    assert (result.status, "state.db is missing" in result.detail) == ("fault", True)
