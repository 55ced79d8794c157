"""Holds many clients at once, then runs thousands of jobs, and checks that the service stays as it was."""

import argparse
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from common import judge, report, service_processes, temporary_shed

from support.shed import BUCKET, endings
from support.waiting import wait_until
from trainshed.model.data.locations import S3Location

SCRIPT = "import sys; print('loss=0.5'); open('/opt/ml/model/m', 'w').write('m'); sys.exit({})"
STAGES = 5


def many_clients(shed, count, seconds):
    """Each has its own connection. All follow a job's log at the start, then call without a pause."""
    held, start = shed.hold("import gate; gate.wait(); print('released')"), threading.Barrier(count + 1)
    seen = shed.show(held)["Trainshed"]["log_lines"]

    def client(number):
        connection, times, key = shed.connection, [], f"clients/{number}"
        start.wait()
        query = {"line": seen, "wait_s": 50}
        assert (
            connection.request("trainshed", "GET", f"/_trainshed/jobs/{held}/log", query=query)
            == b"released\n"
        )
        ends_at = time.monotonic() + seconds
        while (started := time.monotonic()) < ends_at:
            connection.put_object(S3Location(BUCKET, key), content := os.urandom(1024))
            assert connection.get_object(S3Location(BUCKET, key)) == content
            assert (
                connection.sagemaker("DescribeTrainingJob", {"TrainingJobName": held})["TrainingJobName"]
                == held
            )
            times.append(time.monotonic() - started)
        return times

    with ThreadPoolExecutor(count) as pool:
        clients = pool.map(client, range(count))
        start.wait()
        wait_until(lambda: service_processes(shed)[1].num_fds() > count)
        shed.release(held)
        times = [each for own in clients for each in own]
    report(f"{count} clients, calls with no error", [3 * len(times) / seconds], "calls/s")
    report("A put, a get and a Describe", times)


def many_jobs(shed, count):
    """A tenth fail, and a third start warm. Between stages the jobs are collected, as `gc` would in time."""

    def run(number):
        fails = number % 10 == 0
        name = shed.submit(SCRIPT.format(int(fails)), options={"warm": number % 3 == 0})
        assert endings(shed.wait(name)) == ["script_failed" if fails else "succeeded"], shed.log(name)
        shed.connection.request("s3", "DELETE", f"/{BUCKET}/sources/{name}.tar.gz")

    states = []
    for stage in range(1, STAGES + 1):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(run, range(count // STAGES)))
        wait_until(lambda: not any((shed.home / "jobs").iterdir()))
        shed.connection.call_api("POST", "/_trainshed/gc", body={"retention_days": 0, "models": True})
        time.sleep(10)  # Replaced objects go in the background.
        processes = service_processes(shed)
        files = [path.stat() for path in shed.home.rglob("*") if path.is_file()]
        states.append(
            {
                "memory, MB": sum(process.memory_full_info().pss for process in processes) / 1e6,
                "descriptors": sum(process.num_fds() for process in processes),
                "processes": len(processes),
                "disk, MB": sum(file.st_size for file in files) / 1e6,
                "files": len(files),
            }
        )
        print(
            f"  After {stage * count // STAGES:,} jobs:",
            ", ".join(f"{v:.0f} {k}" for k, v in states[-1].items()),
            flush=True,
        )
    growths = {name: states[-1][name] / states[0][name] for name in states[0]}
    for name, growth in growths.items():
        judge(f"The last stage over the first: {name}", growth, under=1.1)
    return max(growths.values()) < 1.1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=5000)
    arguments = parser.parse_args()
    with temporary_shed() as shed:
        many_clients(shed, arguments.clients, arguments.seconds)
        is_flat = many_jobs(shed, arguments.jobs)
        print(logged := (shed.home / "service.log").read_text(), end="")
    sys.exit(not is_flat or bool(logged))


if __name__ == "__main__":
    main()
