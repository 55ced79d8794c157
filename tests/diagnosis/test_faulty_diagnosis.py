"""A fault in the diagnosis leaves a job's ending as it was."""

import asyncio
from types import SimpleNamespace

import pytest

from trainshed.service.jobs.attempts import cause


@pytest.mark.parametrize(
    "step", ["diagnosis.reader.diagnose", "diagnosis.render.headline", "diagnosis.render.render"]
)
def test_the_attempt_ends_without_a_diagnosis(step, monkeypatch, caplog):
    from trainshed.diagnosis import reader

    def fail(*arguments):
        raise IndexError("a fault of ours")

    async def unchanged(diagnosis, *arguments, **keywords):
        return diagnosis

    monkeypatch.setattr(cause, "_attempt_log", lambda *arguments: (0, b"KeyError: 3\n"))
    monkeypatch.setattr(cause, "_diagnose", lambda home, job, ending, log, line: reader.diagnose(log))
    monkeypatch.setattr(cause, "sharpened", unchanged)
    monkeypatch.setattr(f"trainshed.{step}", fail)
    job = SimpleNamespace(name="fit", spec=SimpleNamespace(server=None))
    ended = cause.AttemptEnded(1, cause.Ending(kind=cause.EndingKind.INSTALL_FAILED))

    assert asyncio.run(cause._explain(None, None, None, job, ended, on_cluster=False)) is ended
    assert "a fault of ours" in caplog.text
