"""The Search operation. `finding.py` does the searching, and this file lists the types and builds the results.

A request names a resource type, such as TrainingJob, and filters. Each type has a `Searchable`: its kind, the
name of botocore's shape for its results, and a function that builds one resource's document, which is the JSON
that filters test and that a result holds.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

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
from trainshed.service.core import Service
from trainshed.service.operations.call import Operation, OperationCall
from trainshed.service.operations.experiments.documents import component_summaries
from trainshed.service.operations.experiments.finding import COMPONENTS, EXPERIMENTS, TRIALS, Searchable
from trainshed.service.operations.kind_api import KindApi
from trainshed.store.search.matching import SortKey

_PAGE_SIZE = 100  # Unless the request asks for fewer.
_COMPONENT = "ExperimentTrialComponent"
# The member of a result that holds the document, where that is not named after the resource type.
_RESULT_MEMBERS = {"ExperimentTrial": "Trial", _COMPONENT: "TrialComponent"}


class SearchApi:
    """Answers Search, given the APIs of all kinds."""

    def __init__(self, apis: Mapping[Kind, KindApi]) -> None:
        self._apis = apis

        def described(kind: Kind, shape: str) -> Searchable:
            return Searchable(kind, shape, apis[kind].describe)

        # By the request's Resource.
        self._searchables = {
            "Experiment": EXPERIMENTS,
            "ExperimentTrial": TRIALS,
            _COMPONENT: COMPONENTS,
            "TrainingJob": described(Kind.TRAINING, "TrainingJob"),
            "HyperParameterTuningJob": described(Kind.TUNING, "HyperParameterTuningJobSearchEntity"),
            "Model": Searchable(Kind.MODEL, "ModelDashboardModel", partial(_model, apis[Kind.MODEL])),
            "Endpoint": described(Kind.ENDPOINT, "Endpoint"),
            "ModelPackage": described(Kind.MODEL_PACKAGE, "ModelPackage"),
            "ModelPackageGroup": described(Kind.MODEL_PACKAGE_GROUP, "ModelPackageGroup"),
            "Pipeline": Searchable(Kind.PIPELINE, "Pipeline", _pipeline),
            "PipelineExecution": Searchable(Kind.EXECUTION, "PipelineExecution", _execution),
        }

    def operations(self) -> dict[str, Operation]:
        # A job's key may not list resources, so it may make only a search for which `is_lookup` is true.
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
            call.service,
            request.get("SearchExpression", {}),
            sort_by=paging.sort_by,
            descending=paging.descending,
            after=paging.last_key(SortKey),
            limit=paging.size,
        )
        results = []
        for name in names:
            with suppress(NotFound):  # It was deleted just now.
                results.append({member: self._result(call.service, searchable, name)})
            await asyncio.sleep(0)  # Other requests get a turn between two documents.
        return {"Results": results, **paging.continuation(after)}

    def _result(self, service: Service, searchable: Searchable, name: str) -> Document:
        """Return a document, with the parts that repeat other documents and are therefore not indexed."""
        document = searchable.document(service, name)
        if searchable is TRIALS:
            document["TrialComponentSummaries"] = component_summaries(
                service, service.experiments.trials.get(name)
            )
        if searchable is COMPONENTS and "Source" in document:
            document["SourceDetail"] = {"SourceArn": document["Source"]["SourceArn"]}
            job_id = service.experiments.components.get(name).job_id
            if job_id and service.store.jobs.exists(job_id):
                spec = service.jobs.by_id(job_id).spec
                api = self._apis[spec.kind]
                document["SourceDetail"][api.word] = api.describe(service, spec.name)
        return document


def _model(api: KindApi, service: Service, name: str) -> Document:
    """Return a model's document, which has the model one level down, as on AWS."""
    tags = list_tags(service.store.catalog.tags(Ref(Kind.MODEL, name)))
    return {"Model": {**api.describe(service, name), "Tags": tags}}


def _pipeline(service: Service, name: str) -> Document:
    pipeline = service.pipelines.get(name)
    document = describe_pipeline(pipeline, service.pipelines.version(name, pipeline.version), definition="")
    del document["PipelineDefinition"]  # Search's results have none.
    return document


def _execution(service: Service, name: str) -> Document:
    execution = service.executions.get(name)
    parameters = [{"Name": key, "Value": as_text(value)} for key, value in execution.parameters.items()]
    return {
        **describe_execution(service.pipelines.get(execution.pipeline), execution),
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
