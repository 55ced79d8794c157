"""Which steps a rerun takes over from the execution that it repeats."""

from support.pipelines import callback, condition, definition
from trainshed.model.pipelines.definition import parse_definition, with_arguments
from trainshed.model.pipelines.records import Pipeline, StepRun, StepStatus
from trainshed.model.resources import OWNER
from trainshed.service.controllers.pipelines.planning import plan_execution
from trainshed.service.controllers.pipelines.start_request import StartRequest
from trainshed.store.keys import Key, KeyKind

TEXT = definition(
    callback("first"),
    condition("gate", then=[callback("inner")], after=["first"]),
    callback("side"),
    callback("broken", after=["side"]),
    callback("last", after=["broken"]),
)


def rerun(succeeded, **fields):
    """Return the new execution, and the steps that it copies."""
    steps = parse_definition(TEXT).steps
    earlier = {
        name: StepRun(step=name, type=steps[name].type, status=StepStatus.SUCCEEDED, started_at=0)
        for name in succeeded
    }
    pipeline = Pipeline(
        name="p", region="r", created_by=OWNER, role_arn="", display_name="p", created_at=0, modified_at=0
    )
    asked = StartRequest(pipeline=pipeline, version=1, parameters={}, source="p/execution/a", **fields)
    owner = Key("", "", KeyKind.OWNER, OWNER.name, None, 0, OWNER.key_id)
    execution, copies = plan_execution("p/execution/b", asked, owner, TEXT, earlier)
    return execution, {run.step for run in copies}


def test_a_rerun_copies_what_succeeded_unless_it_follows_a_changed_step():
    succeeded = {"first", "gate", "inner", "side"}
    assert rerun(succeeded, changed_steps=())[1] == succeeded
    assert rerun(succeeded, changed_steps=("first",))[1] == {"side"}


def test_the_rerun_of_a_selective_execution_leaves_out_the_same_steps():
    execution, copied = rerun({"side"}, changed_steps=(), selected=("broken",))
    assert (execution.selected, copied) == (("broken",), {"side"})


def test_new_arguments_reach_steps_in_branches_and_keep_the_branches():
    changed = parse_definition(with_arguments(TEXT, {"gate": {"Conditions": []}, "inner": {"n": 1}}))
    assert changed.steps["inner"].arguments == {"n": 1}
    assert changed.graph.depends_on == parse_definition(TEXT).graph.depends_on
