import pytest

from trainshed.agent.environments.pip_settings import (
    pip_variables,
    read_pip_settings,
    uv_options,
    uv_variables,
)
from trainshed.model.jobs.errors import AttemptFailed


def settings_from(folder, text, **variables):
    (folder / "pip.conf").write_text(text)
    return read_pip_settings({"PIP_CONFIG_FILE": str(folder / "pip.conf"), **variables})


def test_pips_file_and_variables_reach_uv(tmp_path):
    text = f"""
[global]
index_url = https://loses.test/simple
extra-index-url =
    https://a.test/simple
    https://b.test/simple
trusted-host = loses.test
find-links = {tmp_path} /no/such/folder
[install]
trusted-host = a.test
only-binary = one,two
"""
    settings = settings_from(tmp_path, text, PIP_INDEX_URL="https://wins.test/simple", PIP_TIMEOUT="7.5")

    expected = {
        "UV_DEFAULT_INDEX": "https://wins.test/simple",
        "UV_INDEX": "https://a.test/simple https://b.test/simple",
        "UV_INDEX_STRATEGY": "unsafe-best-match",
        "UV_INSECURE_HOST": "a.test",
        "UV_FIND_LINKS": str(tmp_path),
        "UV_HTTP_TIMEOUT": "7",
    }
    assert expected.items() <= uv_variables(settings, tmp_path).items()
    assert uv_options(settings) == ["--only-binary=one", "--only-binary=two"]


def test_an_index_keeps_the_name_by_which_uv_finds_its_password(tmp_path):
    own = {"UV_INDEX": "team=https://a.test/simple?x=1", "UV_INDEX_TEAM_PASSWORD": "secret"}
    settings = settings_from(tmp_path, "[global]\nindex-url = https://b.test/simple", **own)

    assert settings.indexes == ["https://b.test/simple", "https://a.test/simple?x=1"]
    assert own.items() <= uv_variables(settings, tmp_path).items()


def test_a_job_gets_the_index_in_a_file_and_no_setting_that_installs_elsewhere(tmp_path):
    text = "[global]\nindex-url = https://me:secret@a.test/simple\nuser = true\n"

    variables = pip_variables(settings_from(tmp_path, text, PIP_TARGET="/mine"), tmp_path / "job.conf")

    written = (tmp_path / "job.conf").read_text()
    assert "index-url = https://me:secret@a.test/simple" in written
    assert "user" not in written
    assert "/mine" not in written
    assert variables["PIP_TARGET"] == ""
    assert "secret" not in str(variables)


def test_a_broken_file_is_named_but_not_quoted(tmp_path):
    with pytest.raises(AttemptFailed, match=r"pip\.conf cannot be read") as failure:
        settings_from(tmp_path, "index-url = https://me:secret@a.test/simple\n")

    assert "secret" not in str(failure.value)
