"""Passes facts from the agent to trainshed's code inside a job, in a folder and in environment variables.

That folder is the job folder, which both see at the same path. For a training job it gets training.json.
`guest/agent_variables.py` explains each variable.
"""

import json
import os

from trainshed.agent.prepare.launchers.base import Port
from trainshed.agent.prepare.program import Program
from trainshed.guest.agent_variables import BREAKPOINT_WAIT, INSTALLED, JOB_FOLDER, JOB_NAME
from trainshed.model.account import OWNER_KEY_ID
from trainshed.model.plans import toolkit
from trainshed.model.plans.plan import HostPlan, ToolkitConfig, ToolkitScript
from trainshed.system.workspace import Workspace

_BREAKPOINT_WAIT_S = 900


def fill_job_folder(plan: HostPlan, workspace: Workspace, program: Program, *, base: str) -> dict[str, str]:
    """Fill the folder, and return the variables. `base` is /opt/ml as the job sees it."""
    if plan.toolkit:
        _describe_training(plan, plan.toolkit, workspace, base)
    variables = {JOB_FOLDER: str(workspace.job_folder), JOB_NAME: plan.job_name}
    # An SDK's script will run pip on this file. The variable tells our code that the agent has installed it.
    if program.requirements and program.requirements.sdk_argument:
        variables[INSTALLED] = program.requirements.sdk_argument
    # In a strict job, a breakpoint does not wait: pdb finds no input and ends the script, as on AWS.
    if not plan.strict:
        # A breakpoint waits for `trainshed debug` only in the owner's jobs, and only on the service's machine.
        can_attach = plan.key_id == OWNER_KEY_ID and not plan.service.is_remote
        variables[BREAKPOINT_WAIT] = str(_BREAKPOINT_WAIT_S if can_attach else 0)
    return variables


def _describe_training(plan: HostPlan, config: ToolkitConfig, workspace: Workspace, base: str) -> None:
    """Write training.json, from which our stand-ins for AWS's training toolkit tell a script about its job."""
    facts = toolkit.training_environment(
        config,
        image=plan.environment.image,
        job_name=plan.job_name,
        entry_point=plan.program.entry_point if isinstance(plan.program, ToolkitScript) else None,
        base=base,
        cpus=os.cpu_count() or 1,
        gpus=len(plan.gpus),
    )
    # The stand-ins cannot read the facts from SM_TRAINING_ENV, since ModelTrainer and @remote put others there.
    described = {
        "facts": facts,
        "variables": toolkit.training_variables(facts),
        "addresses": plan.network.addresses or {plan.host: "127.0.0.1"},
        # Rabit is the library through which XGBoost's hosts train together.
        "rabit_port": Port.RABIT.of(plan) if len(plan.hosts) > 1 else None,
    }
    (workspace.job_folder / "training.json").write_text(json.dumps(described))
