"""Finds jobs and resources through the index in `store/search/`.

SageMaker's Search operation uses this, as do the List operations of experiments and the console. The document of a job
or resource is its description in AWS's spelling, whose values the index holds.
"""

from collections.abc import Callable
from typing import NamedTuple

from trainshed.model.experiments.search import SearchQuery
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.sagemaker.common.tags import list_tags
from trainshed.protocol.sagemaker.experiments.describe import (
    describe_artifact,
    describe_experiment,
    describe_trial,
)
from trainshed.protocol.sagemaker.search.expression import parse_expression
from trainshed.protocol.sagemaker.search.properties import find_property, property_values
from trainshed.protocol.validation.shapes import Document
from trainshed.service.experiments.tracking import Experiments
from trainshed.service.operations.experiments.documents import searched_component
from trainshed.store.search.index import IndexEntry
from trainshed.store.search.matching import SortKey
from trainshed.store.store import Store


class Searchable(NamedTuple):
    """A kind of job or resource that the index holds."""

    store: Store
    kind: Kind
    shape: str  # botocore's name for the shape of its documents.
    describe: Callable[[str], Document]  # Returns the document for a name, without its tags.
    # For a kind whose documents hold a job's metrics, this returns that job's id for a name.
    # The index then knows which document is out of date when the job's metrics change.
    job_of: Callable[[str], str | None] | None = None

    def document(self, name: str) -> Document:
        """Return all that Search can ask about one job or resource."""
        tags = list_tags(self.store.catalog.tags(Ref(self.kind, name)))
        return {**self.describe(name), "Tags": tags}

    async def refresh(self) -> None:
        """Bring this kind's part of the index up to date."""

        def read(name: str) -> IndexEntry:
            values = property_values(self.shape, self.document(name))
            return IndexEntry(values, self.job_of(name) if self.job_of else None)

        await self.store.search.refresh(self.kind, read)

    async def find(
        self,
        expression: Document,
        *,
        sort_by: str,
        descending: bool,
        after: SortKey | None,
        limit: int,
    ) -> tuple[list[str], SortKey | None]:
        """Return the names on one page of a SearchExpression's matches, and the `after` of any next page.

        Raises InvalidRequest. The caller must use the names before it next awaits, since a request that runs
        meanwhile could delete what they name.
        """
        condition = parse_expression(self.shape, expression)
        query = SearchQuery(self.kind, condition, find_property(self.shape, sort_by).name, descending)
        await self.refresh()
        # One match beyond the limit shows that there is a next page.
        matches = await self.store.search.find(query, after, limit + 1)
        page = matches[:limit]
        # A match may have been deleted while the query ran.
        names = [match.name for match in page if self.store.catalog.exists(Ref(self.kind, match.name))]
        next_after = page[-1].key if len(matches) > limit else None
        return names, next_after


def searchable_experiments(store: Store, experiments: Experiments) -> Searchable:
    def describe(name: str) -> Document:
        return describe_experiment(experiments.experiments.get(name))

    return Searchable(store, Kind.EXPERIMENT, "Experiment", describe)


def searchable_trials(store: Store, experiments: Experiments) -> Searchable:
    def describe(name: str) -> Document:
        return describe_trial(experiments.trials.get(name))

    return Searchable(store, Kind.TRIAL, "Trial", describe)


def searchable_components(store: Store, experiments: Experiments) -> Searchable:
    def describe(name: str) -> Document:
        return searched_component(store, experiments, experiments.components.get(name))

    def job_of(name: str) -> str | None:
        return experiments.components.get(name).job_id

    return Searchable(store, Kind.TRIAL_COMPONENT, "TrialComponent", describe, job_of)


def searchable_artifacts(store: Store, experiments: Experiments) -> Searchable:
    def describe(name: str) -> Document:
        return describe_artifact(experiments.artifacts.get(name))

    return Searchable(store, Kind.ARTIFACT, "DescribeArtifactResponse", describe)


def equals(name: str, value: str) -> Document:
    """Return a filter for a SearchExpression, which matches where the named property has this value."""
    return {"Name": name, "Operator": "Equals", "Value": value}
