"""Stands in for smspark-submit: makes a standalone Spark cluster of the job's hosts, and submits to it.

smspark-submit is the command of AWS's Spark images. Every host runs `main`, and starts a Spark worker.

- The first host also starts Spark's master. It waits for all the workers, and submits the application.
- Each other host must learn when to end. So it runs our stand-in for sshd (shell_server.py), which the first host
  tells to exit once the application has succeeded.

A `HostGroup` has the addresses of the job's hosts, and its `master` is the first host. `Processes` starts programs on
this host, and fails the host if one that was started as a daemon ends.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import json
import os
import runpy
import tempfile
import time
import urllib.request
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from .host_group import HostGroup, fail, launcher, say, wait_for_port
from .java import find_java, java_versions
from .lead import Processes, run_as_master
from .spark_settings import CONFIGURATION_VARIABLE, read_configuration, write_properties

_MASTER_CLASS = "org.apache.spark.deploy.master.Master"
_WORKER_CLASS = "org.apache.spark.deploy.worker.Worker"
_FILE_OPTIONS = ("--jars", "--py-files", "--files")
# The SDK's @remote shows its caller a failure's reason only if it starts with this.
_REMOTE_REASON_PREFIX = "RuntimeEnvironmentError: "
# A job that sets a property with one of these prefixes chooses its executors' size or number itself.
_EXECUTOR_PROPERTIES = ("spark.executor.", "spark.cores.", "spark.dynamic")
_LONG_TERM_JAVAS = (8, 11, 17)  # The versions that an error may advise.
_MIN_HEAP_MIB = 512
_MIB = 1 << 20


class _Spark(NamedTuple):
    """Spark as it has been set up on this host."""

    programs: str  # The folder of spark-class and spark-submit.
    folder: str  # A temporary folder for Spark's configuration, working files and downloads.
    master_url: str
    job_properties: dict[str, str]  # The Spark properties that the job sets.
    properties: dict[str, str]  # Those, together with ours.


def main(arguments: list[str]) -> int:
    """Play this host's part in the cluster, and return its exit code. `arguments` are smspark-submit's."""
    options = _parse_options(arguments)
    group = HostGroup.read()
    processes = Processes()
    spark = _set_up(group)
    if group.is_master:
        return _run_first_host(spark, group, processes, options)
    return _run_other_host(spark, group, processes)


def _parse_options(arguments: list[str]) -> dict[str, Any]:
    """Return `application`, `verbose`, and each other option under its own spelling, such as "--jars"."""
    parser = argparse.ArgumentParser(prog="smspark-submit", allow_abbrev=False)
    for option in (*_FILE_OPTIONS, "--class", "--spark-event-logs-s3-uri", "--local-spark-event-logs-dir"):
        parser.add_argument(option, dest=option)
    parser.add_argument("-v", "--verbose", action="store_true")
    parser.add_argument("application", nargs=argparse.REMAINDER)
    return vars(parser.parse_args(arguments))


def _set_up(group: HostGroup) -> _Spark:
    """Set the variables and write the properties that Spark's master and workers read as they start."""
    folder = tempfile.mkdtemp(prefix="spark-")
    programs = _locate_spark_and_java()
    own_address = group.addresses[group.host]
    master_url = f"spark://{group.addresses[group.master]}:{group.master_port}"
    job_properties, job_variables = read_configuration()
    os.environ.update(SPARK_CONF_DIR=folder, SPARK_LOCAL_IP=own_address, SPARK_LOCAL_HOSTNAME=own_address)
    os.environ.update({"PYSPARK_PYTHON": "python", "PYSPARK_DRIVER_PYTHON": "python", **job_variables})
    properties = {**_defaults(group), "spark.master": master_url, **job_properties}
    write_properties(folder, properties)
    return _Spark(programs, folder, master_url, job_properties, properties)


def _locate_spark_and_java() -> str:
    """Set SPARK_HOME and JAVA_HOME, and return the folder of Spark's programs."""
    found = importlib.util.find_spec("pyspark")
    if not (found and found.origin):
        _fail("Spark needs pyspark. Install trainshed[spark], or list pyspark in dependencies.")
    spark_home = os.path.dirname(found.origin)
    # Only the file with the version is run, since importing all of pyspark would take a second.
    spark_version = runpy.run_path(os.path.join(spark_home, "version.py"))["__version__"]
    usable_javas = java_versions(spark_version)
    java_home = find_java(usable_javas)
    if java_home is None:
        advised = max(each for each in _LONG_TERM_JAVAS if each in usable_javas)
        _fail(
            f"Spark {spark_version} needs Java {advised}, which was not found. Install it, such as with the"
            f" package openjdk-{advised}-jre-headless, or name its folder in the job's variable JAVA_HOME."
        )
    os.environ["JAVA_HOME"] = java_home
    os.environ["SPARK_HOME"] = spark_home
    return os.path.join(spark_home, "bin")


def _defaults(group: HostGroup) -> dict[str, str]:
    """Return the Spark properties that apply unless the job sets them."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    # The hosts may all be on one machine, so their JVMs share half of its memory. The rest is left for Python.
    jvm_count = len(group.addresses) + 1  # An executor on each host, and the driver.
    heap_mib = max(memory // 2 // jvm_count // _MIB, _MIN_HEAP_MIB)
    heap = f"{heap_mib}m"
    return {
        "spark.driver.memory": heap,
        "spark.executor.memory": heap,
        # Others may share the network, so Spark's ports get a secret, or are turned off where they can be.
        "spark.authenticate": "true",
        "spark.authenticate.secret": group.secret,
        "spark.master.rest.enabled": "false",
        "spark.ui.enabled": "false",
        "spark.ui.killEnabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }


def _run_first_host(spark: _Spark, group: HostGroup, processes: Processes, options: dict[str, Any]) -> int:
    """Start the cluster, run the application on it, and return the application's exit code."""
    _start_master(spark, group, processes)
    _start_worker(spark, processes)
    submit = [f"{spark.programs}/spark-submit", *_submit_options(options, spark.folder)]
    cores = _wait_for_workers(group, processes, count=len(group.addresses))

    # Spark can record the application's events in a folder, for its history server to show later.
    chosen_folder = options["--local-spark-event-logs-dir"]
    events_uri = options["--spark-event-logs-s3-uri"]
    events_folder = chosen_folder or f"{spark.folder}/events"
    os.makedirs(events_folder, exist_ok=True)

    # Write the properties again, with those that only the application needs.
    properties = {**_executor_properties(spark.job_properties, cores), **spark.properties}
    if events_uri or chosen_folder:
        properties.update({"spark.eventLog.enabled": "true", "spark.eventLog.dir": f"file://{events_folder}"})
    write_properties(spark.folder, properties)

    # If the application succeeds, this also tells the other hosts to end.
    code = run_as_master(group, processes, [*submit, *options["application"]])
    if events_uri:
        _upload_event_logs(events_folder, events_uri)
    return code


def _start_master(spark: _Spark, group: HostGroup, processes: Processes) -> None:
    """Start Spark's master on this host, and wait until it is up."""
    # This host runs no shell server, so the master's status page can have that port.
    ports = ("--port", str(group.master_port), "--webui-port", str(group.shell_port))
    command = [f"{spark.programs}/spark-class", _MASTER_CLASS, "--host", group.addresses[group.host], *ports]
    processes.start_daemon("Spark master", command)
    _wait_for_workers(group, processes, count=0)  # This waits for the master alone.


def _start_worker(spark: _Spark, processes: Processes) -> None:
    options = ("--webui-port", "0", "--work-dir", f"{spark.folder}/work")  # Port 0 is any free one.
    command = [f"{spark.programs}/spark-class", _WORKER_CLASS, *options, spark.master_url]
    processes.start_daemon("Spark worker", command)


def _wait_for_workers(group: HostGroup, processes: Processes, count: int) -> int:
    """Wait until Spark's master is up and has `count` workers, and return the number of their cores."""
    page = f"http://{group.addresses[group.master]}:{group.shell_port}/json/"
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while True:
        processes.reap(wait=False)  # Fails the host if the master or this host's worker has ended.
        with suppress(OSError, ValueError), without_proxy.open(page, timeout=30) as answer:
            status = json.load(answer)
            if status["status"] == "ALIVE" and status["aliveworkers"] >= count:
                return int(status["cores"])
        time.sleep(0.2)


def _executor_properties(job_properties: dict[str, str], cores: int) -> dict[str, str]:
    """Return the properties that make Spark wait for all the cores, unless the job sizes its executors itself.

    Without them, the first executor to start would get all the tasks of a short job.
    """
    if any(name.startswith(_EXECUTOR_PROPERTIES) for name in job_properties):
        return {}
    return {"spark.cores.max": str(cores), "spark.scheduler.minRegisteredResourcesRatio": "1"}


def _submit_options(options: dict[str, Any], folder: str) -> list[str]:
    """Return the options for Spark's own spark-submit. Files in S3 are downloaded into `folder`."""
    words = []
    if options["verbose"]:
        words.append("--verbose")
    if options["--class"]:
        words += ["--class", options["--class"]]
    for option in _FILE_OPTIONS:
        if options[option]:
            paths = []
            for uri in options[option].split(","):
                paths += _local_files(uri, folder)
            words += [option, ",".join(paths)]
    return words


def _local_files(uri: str, folder: str) -> list[str]:
    """Return the local files for one entry of an option such as --jars. The SDKs may name a whole folder."""
    if uri.startswith(("s3://", "s3a://")):
        return [_download(uri, folder)]
    if os.path.isdir(uri):
        return _files_below(uri)
    return [uri]


def _download(uri: str, folder: str) -> str:
    """Return the path of a copy in `folder`. PySpark comes without a client for S3."""
    client = _s3_client()
    bucket, key = _bucket_and_key(uri)
    path = os.path.join(tempfile.mkdtemp(dir=folder), os.path.basename(key))
    try:
        client.download_file(bucket, key, path)
    except Exception as error:
        _fail(f"The file {uri} cannot be downloaded: {error}")
    return path


def _upload_event_logs(folder: str, uri: str) -> None:
    """Upload the folder of event logs to `uri`. A failure is only logged."""
    try:
        client = _s3_client()
        bucket, prefix = _bucket_and_key(uri)
        for path in _files_below(folder):
            client.upload_file(path, bucket, os.path.join(prefix, os.path.relpath(path, folder)))
    except Exception as error:
        say(f"Spark's event logs could not be uploaded to {uri}: {error}")


def _files_below(folder: str) -> list[str]:
    return sorted(os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)


def _s3_client() -> Any:
    endpoint = os.environ.get("AWS_ENDPOINT_URL")  # An older boto3 does not read it.
    return importlib.import_module("boto3").client("s3", endpoint_url=endpoint)


def _bucket_and_key(uri: str) -> tuple[str, str]:
    """Split an S3 URI: "s3://bucket/jars/a.jar" gives "bucket" and "jars/a.jar"."""
    bucket, _, key = uri.partition("://")[2].partition("/")
    return bucket, key


def _run_other_host(spark: _Spark, group: HostGroup, processes: Processes) -> int:
    """Run a Spark worker until the first host tells this host's shell server to exit."""
    shell_server = processes.start(launcher("shell_server"))
    # A worker that found no master would try again only after 10 s.
    wait_for_port(group.addresses[group.master], group.master_port)
    _start_worker(spark, processes)
    return processes.wait(shell_server)


def _fail(reason: str) -> NoReturn:
    """Fail the host, with the reason in the form that the job's caller will show."""
    # The agent sets this variable for a Spark processing job, and not for a @remote function that uses Spark.
    is_remote_function = CONFIGURATION_VARIABLE not in os.environ
    fail(_REMOTE_REASON_PREFIX + reason if is_remote_function else reason)
