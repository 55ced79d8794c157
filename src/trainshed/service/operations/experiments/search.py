"""The Search operation. `finding.py` does the searching, and this file lists the types and builds the results.

A request names a resource type, such as TrainingJob, and filters. Each type has a `Searchable`: its kind, the
name of botocore's shape for its results, and a function that builds one resource's document, which is the JSON
that filters test and that a result holds.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from trainshed.model.errors import NotFound
from trainshed.model.pipelines.values import as_text
from trainshed.model.resources import Kind, Ref
from trainshed.protocol.errors import InvalidRequest
from trainshed.protocol.sagemaker.common.paging import Paging
from trainshed.protocol.sagemaker.common.service_model import SAGEMAKER
from trainshed.protocol.sagemaker.common.tags import list_tags
from trainshed.protocol.sagemaker.pipelines.describe import describe_execution, describe_pipeline
from trainshed.protocol.validation.shapes import Document
from trainshed.service.access import Access
from trainshed.service.controllers.pipelines.executions import Executions
from trainshed.service.controllers.pipelines.pipelines import Pipelines
from trainshed.service.experiments.tracking import Experiments
from trainshed.service.jobs.actions import Jobs
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.experiments.documents import component_summaries
from trainshed.service.operations.experiments.finding import (
    Searchable,
    searchable_components,
    searchable_experiments,
    searchable_trials,
)
from trainshed.service.operations.kind_api import KindApi
from trainshed.store.search.matching import SortKey
from trainshed.store.store import Store

_PAGE_SIZE = 100  # Unless the request asks for fewer.
_COMPONENT = "ExperimentTrialComponent"
# The member of a result that holds the document, where that is not named after the resource type.
_RESULT_MEMBERS = {"ExperimentTrial": "Trial", _COMPONENT: "TrialComponent"}


@dataclass
class SearchApi:
    """Answers Search."""

    store: Store
    jobs: Jobs
    experiments: Experiments
    pipelines: Pipelines
    executions: Executions
    apis: Mapping[Kind, KindApi]  # They describe the jobs and resources of their kinds.

    @cached_property
    def _searchables(self) -> dict[str, Searchable]:
        """Each type that can be searched for, by the name that a request gives as its Resource."""
        store = self.store

        def described(kind: Kind, shape: str) -> Searchable:
            return Searchable(store, kind, shape, self.apis[kind].describe)

        def training_job_id(name: str) -> str:
            """Return the id by which the index learns that the job's metrics have changed."""
            return store.jobs.id_of(Ref(Kind.TRAINING, name))

        return {
            "Experiment": searchable_experiments(store, self.experiments),
            "ExperimentTrial": searchable_trials(store, self.experiments),
            _COMPONENT: searchable_components(store, self.experiments),
            "TrainingJob": described(Kind.TRAINING, "TrainingJob")._replace(job_of=training_job_id),
            "HyperParameterTuningJob": described(Kind.TUNING, "HyperParameterTuningJobSearchEntity"),
            "Model": Searchable(store, Kind.MODEL, "ModelDashboardModel", self._model),
            "Endpoint": described(Kind.ENDPOINT, "Endpoint"),
            "ModelPackage": described(Kind.MODEL_PACKAGE, "ModelPackage"),
            "ModelPackageGroup": described(Kind.MODEL_PACKAGE_GROUP, "ModelPackageGroup"),
            "Pipeline": Searchable(store, Kind.PIPELINE, "Pipeline", self._pipeline),
            "PipelineExecution": Searchable(store, Kind.EXECUTION, "PipelineExecution", self._execution),
        }

    def operations(self) -> dict[str, Operation]:
        # The access key that a job's code gets may not list resources. It may still make a search for which
        # `is_lookup` is true.
        return {"Search": Operation(self._handle, Access.READ, is_lookup=_names_one_component)}

    async def _handle(self, call: OperationCall) -> Document:
        request = call.parse()
        if request.get("CrossAccountFilterOption") == "CrossAccount":
            return {"Results": []}  # No other account shares anything with this one.
        if "VisibilityConditions" in request:
            raise InvalidRequest(
                "trainshed does not serve VisibilityConditions.", "Filter by Tags.KEY instead."
            )
        resource_type = request["Resource"]
        if resource_type not in self._searchables:
            raise InvalidRequest(
                f"trainshed cannot search for the resource type {resource_type}.",
                f"It searches for {', '.join(sorted(self._searchables))}.",
            )
        searchable = self._searchables[resource_type]
        member = _RESULT_MEMBERS.get(resource_type, resource_type)
        defaults = {"SortBy": _default_sort(searchable), "SortOrder": "Descending", "MaxResults": _PAGE_SIZE}
        paging = Paging(defaults | request)
        names, after = await searchable.find(
            request.get("SearchExpression", {}),
            sort_by=paging.sort_by,
            descending=paging.descending,
            after=paging.last_key(SortKey),
            limit=paging.size,
        )
        results = []
        for name in names:
            with suppress(NotFound):  # It was deleted just now.
                results.append({member: self._result(searchable, name)})
            await asyncio.sleep(0)  # Other requests get a turn between two documents.
        return {"Results": results, **paging.continuation(after)}

    def _result(self, searchable: Searchable, name: str) -> Document:
        """Return a document, with the parts that repeat other documents and are therefore not indexed."""
        document = searchable.document(name)
        if searchable.kind is Kind.TRIAL:
            trial = self.experiments.trials.get(name)
            document["TrialComponentSummaries"] = component_summaries(self.store, self.experiments, trial)
        # A component's Source is the job that it was made for. SourceDetail holds that job's Describe.
        if searchable.kind is Kind.TRIAL_COMPONENT and "Source" in document:
            document["SourceDetail"] = {"SourceArn": document["Source"]["SourceArn"]}
            job_id = self.experiments.components.get(name).job_id
            if job_id and self.store.jobs.exists(job_id):
                spec = self.jobs.by_id(job_id).spec
                api = self.apis[spec.kind]
                document["SourceDetail"][api.word] = api.describe(spec.name)
        return document

    def _model(self, name: str) -> Document:
        """Return a model's document, which has the model one level down, as on AWS."""
        tags = list_tags(self.store.catalog.tags(Ref(Kind.MODEL, name)))
        return {"Model": {**self.apis[Kind.MODEL].describe(name), "Tags": tags}}

    def _pipeline(self, name: str) -> Document:
        pipeline = self.pipelines.get(name)
        document = describe_pipeline(pipeline, self.pipelines.version(name, pipeline.version), definition="")
        del document["PipelineDefinition"]  # Search's results have none.
        return document

    def _execution(self, name: str) -> Document:
        execution = self.executions.get(name)
        parameters = [{"Name": key, "Value": as_text(value)} for key, value in execution.parameters.items()]
        return {
            **describe_execution(self.pipelines.get(execution.pipeline), execution),
            "PipelineParameters": parameters,
        }


def _default_sort(searchable: Searchable) -> str:
    if searchable.kind is Kind.MODEL:
        return "Model.CreationTime"
    if "LastModifiedTime" in SAGEMAKER.shapes[searchable.shape].members:
        return "LastModifiedTime"
    return "CreationTime"


def _names_one_component(request: Document) -> bool:
    """Return whether a search can find only a component that it names, as when the SDK opens a run."""
    expression = request.get("SearchExpression", {})
    if request["Resource"] != _COMPONENT or expression.get("Operator") == "Or":
        return False
    return any(
        each["Name"] == "TrialComponentName" and each.get("Operator", "Equals") == "Equals"
        for each in expression.get("Filters", ())
    )
