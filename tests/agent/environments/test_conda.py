"""The conda that a job of the SDK's `@remote` gets."""

from pathlib import Path

import pytest

from trainshed.agent.environments.conda import private_conda

SETTINGS = """channels:
  - https://me:secret@conda.example/private
  - https://conda.example/t/ab-12cd/team
  - conda-forge
proxy_servers:
  https: http://me:secret@proxy.example:3128
"""
WITHOUT_LOGINS = """channels:
  - https://conda.example/private
  - https://conda.example/team
  - conda-forge
proxy_servers:
  https: http://proxy.example:3128
"""


@pytest.mark.parametrize(
    ("with_passwords", "expected"), [(True, SETTINGS), (False, WITHOUT_LOGINS)], ids=["with", "without"]
)
def test_the_machines_conda_logins_reach_only_a_job_that_may_have_passwords(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, with_passwords: bool, expected: str
) -> None:
    (tmp_path / "condarc").write_text(SETTINGS)
    monkeypatch.setenv("CONDARC", str(tmp_path / "condarc"))
    monkeypatch.setenv("CONDA_EXE", str(tmp_path / "bin" / "conda"))

    variables, _ = private_conda(tmp_path / "job", tmp_path / "environment", with_passwords=with_passwords)

    assert Path(variables["CONDARC"]).read_text() == expected
