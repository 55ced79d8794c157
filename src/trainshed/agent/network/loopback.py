"""The loopback interface's name for a job that runs directly on this machine."""

import json
import socket

from msgspec.structs import replace

from trainshed.model.plans.plan import HostPlan
from trainshed.system.workspace import Workspace


def with_own_loopback(plan: HostPlan, workspace: Workspace) -> HostPlan:
    """Plans say `lo`, as Linux does. On macOS it is `lo0`, and gloo cannot start with a wrong name."""
    names = [name for _, name in socket.if_nameindex()]
    if plan.network.interface != "lo" or "lo" in names or "lo0" not in names:
        return plan
    resources = json.loads(plan.config_files["resourceconfig.json"]) | {"network_interface_name": "lo0"}
    config_files = plan.config_files | {"resourceconfig.json": json.dumps(resources)}
    (workspace.ml / "input" / "config" / "resourceconfig.json").write_text(json.dumps(resources))
    return replace(plan, network=replace(plan.network, interface="lo0"), config_files=config_files)
