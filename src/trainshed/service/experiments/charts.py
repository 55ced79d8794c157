"""Reads the charts that a run has logged, for the console. Each is a JSON file in S3 that an artifact points to.

A run of an experiment is stored as a trial component. An artifact is a record with a file's URI. An association
links the two, and leads from an input artifact to the run, or from the run to an output artifact.
"""

import asyncio
import math
from typing import Any

import msgspec

from trainshed.model.data.locations import S3Location
from trainshed.model.errors import TrainshedError
from trainshed.model.experiments.records import LineageArtifact, TrialComponent
from trainshed.model.resources import Kind
from trainshed.service.experiments.tracking import Experiments
from trainshed.store.objects.contents import find_object, read_whole_object
from trainshed.store.objects.object_store import Objects
from trainshed.store.objects.records import StoredObject
from trainshed.store.records.experiments import AssociationQuery
from trainshed.store.store import Store

_MAX_CHARTS = 50  # At most so many of a run's inputs are looked at, and as many of its outputs.
_MAX_FILE_BYTES = 8 << 20
_MAX_CLASSES = 50
_MAX_POINTS = 500


class _ConfusionMatrix(msgspec.Struct, rename="camel"):
    """The file that the SDK's `log_confusion_matrix` writes."""

    confusion_matrix: list[list[float]]

    def to_draw(self) -> dict[str, Any]:
        rows = self.confusion_matrix
        if len(rows) > _MAX_CLASSES or any(len(row) > _MAX_CLASSES for row in rows):
            return {"problem": f"It has more than {_MAX_CLASSES} classes, which are too many to draw."}
        return {"matrix": rows}


class _RocCurve(msgspec.Struct, rename="camel"):
    """The file that the SDK's `log_roc_curve` writes."""

    false_positive_rate: list[float]
    true_positive_rate: list[float]
    area_under_curve: float | None = None

    def to_draw(self) -> dict[str, Any]:
        return {
            "points": _thinned(self.false_positive_rate, self.true_positive_rate),
            "score": self.area_under_curve,
        }


class _PrecisionRecallCurve(msgspec.Struct, rename="camel"):
    """The file that the SDK's `log_precision_recall` writes."""

    recall: list[float]
    precision: list[float]
    average_precision_score: float | None = None

    def to_draw(self) -> dict[str, Any]:
        return {"points": _thinned(self.recall, self.precision), "score": self.average_precision_score}


# The files' shapes, by the type of their artifacts.
_SHAPES: dict[str, type[_ConfusionMatrix | _RocCurve | _PrecisionRecallCurve]] = {
    "ConfusionMatrix": _ConfusionMatrix,
    "ROCCurve": _RocCurve,
    "PrecisionRecallCurve": _PrecisionRecallCurve,
}


async def read_charts(store: Store, experiments: Experiments, run: TrialComponent) -> list[dict[str, Any]]:
    """Return each chart's `title` and `type`, with its `matrix`, its `points` and `score`, or a `problem`."""
    inputs = store.associations.find(AssociationQuery(destination=run.ref), after=None, limit=_MAX_CHARTS)
    outputs = store.associations.find(AssociationQuery(source=run.ref), after=None, limit=_MAX_CHARTS)
    linked = [association.source for _page_key, association in inputs]
    linked += [association.destination for _page_key, association in outputs]
    artifacts = [experiments.artifacts.get(ref.name) for ref in linked if ref.kind is Kind.ARTIFACT]
    return [
        {"title": artifact.display_name, "type": artifact.type, **await _read_chart(store.objects, artifact)}
        for artifact in artifacts
        if artifact.type in _SHAPES
    ]


async def find_file(objects: Objects, uri: str) -> StoredObject | None:
    """Return the object at a run's URI, or None. A URI that is not in S3 is never followed."""
    if not uri.startswith("s3://"):
        return None
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    if not key or not objects.has_bucket(bucket):
        return None
    return await find_object(objects, S3Location(bucket, key))


async def _read_chart(objects: Objects, artifact: LineageArtifact) -> dict[str, Any]:
    try:
        stored = await find_file(objects, artifact.uri)
        if stored is None:
            return {"problem": f"There is no file at {artifact.uri}."}
        if stored.size > _MAX_FILE_BYTES:
            return {"problem": f"{artifact.uri} is too large to draw."}
        content = await read_whole_object(objects, stored)
        return await asyncio.to_thread(
            lambda: msgspec.json.decode(content, type=_SHAPES[artifact.type]).to_draw()
        )
    except (TrainshedError, ValueError, msgspec.DecodeError) as error:
        return {"problem": f"{artifact.uri} cannot be drawn: {error}"}


def _thinned(xs: list[float], ys: list[float]) -> list[tuple[float, float]]:
    """Return a curve's two ends, and evenly spaced points between them."""
    points = list(zip(xs, ys, strict=True))
    stride = max(math.ceil(len(points) / _MAX_POINTS), 1)
    return points[:-1:stride] + points[-1:]
