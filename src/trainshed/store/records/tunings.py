"""The tables of tuning jobs and their trials."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from trainshed.model.tuning.records import Parent, Trial, Tuning
from trainshed.store.records.submissions import Submissions

_decode_tuning = msgspec.json.Decoder(Tuning).decode
_decode_trial = msgspec.json.Decoder(Trial).decode


class TuningRecords(Submissions):
    _table, _noun, _listing_command = "tunings", "tuning job", "trainshed tunings"

    def insert(
        self,
        tuning: Tuning,
        request: Mapping[str, Any],
        tags: Mapping[str, str],
        token: str | None,
        parents: Sequence[Parent],
    ) -> None:
        self._database.execute(
            "INSERT INTO tunings (name, ended, token, tags, record, request, parents)"
            " VALUES (?, 0, ?, ?, ?, ?, ?)",
            (
                *(tuning.name, token, json.dumps(tags), msgspec.json.encode(tuning)),
                *(json.dumps(request), msgspec.json.encode(parents)),
            ),
        )

    def save(self, tuning: Tuning) -> None:
        self._database.execute(
            "UPDATE tunings SET ended = ?, record = ? WHERE name = ?",
            (tuning.status.is_final, msgspec.json.encode(tuning), tuning.name),
        )

    def load(self, name: str) -> Tuning:
        return _decode_tuning(self._column("record", name))

    def newest_first(self) -> list[Tuning]:
        rows = self._database.execute("SELECT record FROM tunings ORDER BY rowid DESC")
        return [_decode_tuning(row[0]) for row in rows]

    def unfinished_names(self) -> list[str]:
        return [row[0] for row in self._database.execute("SELECT name FROM tunings WHERE NOT ended")]

    def exists(self, name: str) -> bool:
        return self._database.execute("SELECT 1 FROM tunings WHERE name = ?", (name,)).fetchone() is not None

    def delete(self, name: str) -> None:
        self._database.execute("DELETE FROM tunings WHERE name = ?", (name,))

    def parents(self, name: str) -> list[Parent]:
        return msgspec.json.decode(self._column("parents", name), type=list[Parent])

    def trials(self, name: str) -> list[Trial]:
        rows = self._database.execute("SELECT record FROM trials WHERE tuning = ? ORDER BY number", (name,))
        return [_decode_trial(row[0]) for row in rows]

    def save_trial(self, name: str, trial: Trial) -> None:
        self._database.execute(
            "INSERT INTO trials VALUES (?, ?, ?, ?)"
            " ON CONFLICT (tuning, number) DO UPDATE SET record = excluded.record",
            (name, trial.number, trial.job_id, msgspec.json.encode(trial)),
        )

    def of_job(self, job_id: str) -> Tuning | None:
        """The tuning job that this training job is a trial of."""
        row = self._database.execute("SELECT tuning FROM trials WHERE job_id = ?", (job_id,)).fetchone()
        return None if row is None else self.load(row[0])
