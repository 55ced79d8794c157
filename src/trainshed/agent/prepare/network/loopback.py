"""The loopback interface's name for a job that runs directly on this machine."""

import socket

from msgspec.structs import replace

from trainshed.model.plans.plan import HostPlan
from trainshed.model.plans.toolkit import config_files
from trainshed.system.workspace import Workspace


def with_own_loopback(plan: HostPlan, workspace: Workspace) -> HostPlan:
    """Return the plan with this machine's name for the loopback interface, and fix the toolkit's files.

    Plans say `lo`, as Linux does. On macOS it is `lo0`, and gloo cannot start with a wrong name.
    """
    names = [name for _, name in socket.if_nameindex()]
    if plan.network.interface != "lo" or "lo" in names or "lo0" not in names:
        return plan
    plan = replace(plan, network=replace(plan.network, interface="lo0"))
    if plan.toolkit is None:
        return plan
    resources = plan.toolkit.resource_config | {"network_interface_name": "lo0"}
    config = replace(plan.toolkit, resource_config=resources)
    for path, content in config_files(config).items():
        workspace.host_path(path).write_text(content)
    return replace(plan, toolkit=config)
