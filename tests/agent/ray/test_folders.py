"""Ray nodes whose home is one folder on NFS."""

import socket

from trainshed.agent.ray import folders


def test_a_node_leaves_another_nodes_job_alone_though_it_sees_no_lock(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSHED_NODE_HOME", str(tmp_path))
    monkeypatch.setattr(socket, "gethostname", lambda: "first")
    running = folders.node_home().jobs / "job.1"
    (running / "algo-1").mkdir(parents=True)

    monkeypatch.setattr(socket, "gethostname", lambda: "second")
    second = folders.node_home()
    folders.tidy(second, retention_days=30)
    folders.claim_folder(second.jobs / "job.1")

    assert (running / "algo-1").exists()
