import pytest

from trainshed.guest.launchers import java


@pytest.mark.parametrize(("spark", "chosen"), [("3.5.1", "on-path"), ("3.1.3", "jvm/11"), ("2.4.8", None)])
def test_spark_gets_a_java_that_it_runs_on(tmp_path, monkeypatch, spark, chosen):
    for home, version in {"named": "25", "on-path": "17.0.15", "jvm/11": "11.0.2", "jvm/7": "1.7.0"}.items():
        (tmp_path / home / "bin").mkdir(parents=True)
        (tmp_path / home / "bin/java").touch(0o755)
        (tmp_path / home / "release").write_text(f'JAVA_VERSION="{version}"\n')
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "named"))
    monkeypatch.setenv("PATH", str(tmp_path / "on-path/bin"))
    monkeypatch.setattr(java, "_INSTALLED", f"{tmp_path}/jvm/*")

    assert java.find_java(java.java_versions(spark)) == (str(tmp_path / chosen) if chosen else None)
