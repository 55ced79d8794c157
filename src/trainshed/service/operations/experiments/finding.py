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
from trainshed.service.core import Service
from trainshed.service.operations.experiments.documents import searched_component
from trainshed.store.search.index import IndexEntry
from trainshed.store.search.matching import SortKey


class Searchable(NamedTuple):
    """A kind of job or resource that the index holds."""

    kind: Kind
    shape: str  # botocore's name for the shape of its documents.
    describe: Callable[[Service, str], Document]  # Returns the document for a name, without its tags.

    def document(self, service: Service, name: str) -> Document:
        """Return all that Search can ask about one job or resource."""
        tags = list_tags(service.store.catalog.tags(Ref(self.kind, name)))
        return {**self.describe(service, name), "Tags": tags}

    async def refresh(self, service: Service) -> None:
        """Bring this kind's part of the index up to date."""

        def read(name: str) -> IndexEntry:
            values = property_values(self.shape, self.document(service, name))
            return IndexEntry(values, self._job_with_metrics(service, name))

        await service.store.search.refresh(self.kind, read)

    async def find(
        self,
        service: Service,
        expression: Document,
        *,
        sort_by: str,
        descending: bool,
        after: SortKey | None,
        limit: int,
    ) -> tuple[list[str], SortKey | None]:
        """Return the names on one page of a SearchExpression's matches, and the `after` of any next page.

        Raises InvalidRequest. The names exist until the caller next awaits, when one could be deleted.
        """
        condition = parse_expression(self.shape, expression)
        query = SearchQuery(self.kind, condition, find_property(self.shape, sort_by).name, descending)
        await self.refresh(service)
        matches = await service.store.search.find(query, after, limit + 1)
        page = matches[:limit]
        # A match may have been deleted while the query ran.
        names = [match.name for match in page if service.store.catalog.exists(Ref(self.kind, match.name))]
        return names, page[-1].key if len(matches) > limit else None

    def _job_with_metrics(self, service: Service, name: str) -> str | None:
        """Return the id of the job whose metrics are in this document, if there is one."""
        if self.kind.is_job:
            return service.store.jobs.id_of(Ref(self.kind, name))
        if self.kind is Kind.TRIAL_COMPONENT:
            return service.experiments.components.get(name).job_id
        return None


EXPERIMENTS = Searchable(
    Kind.EXPERIMENT,
    "Experiment",
    lambda service, name: describe_experiment(service.experiments.experiments.get(name)),
)
TRIALS = Searchable(
    Kind.TRIAL, "Trial", lambda service, name: describe_trial(service.experiments.trials.get(name))
)
COMPONENTS = Searchable(
    Kind.TRIAL_COMPONENT,
    "TrialComponent",
    lambda service, name: searched_component(service, service.experiments.components.get(name)),
)
ARTIFACTS = Searchable(
    Kind.ARTIFACT,
    "DescribeArtifactResponse",
    lambda service, name: describe_artifact(service.experiments.artifacts.get(name)),
)


def equals(name: str, value: str) -> Document:
    """Return a filter of a SearchExpression."""
    return {"Name": name, "Operator": "Equals", "Value": value}
