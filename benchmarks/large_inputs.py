"""How the cost of long metric series, ignore files, manifests and archives grows with their size."""

import gzip
import json
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from common import judge, peak_memory_mb, report, temporary_shed

from support.shed import TRAINSHED, channel
from trainshed.client.submit.upload.source import Source

# A process of its own, since a child's peak starts from its parent's size.
PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def metrics_export(shed):
    definitions = [{"Name": "loss", "Regex": r"loss=(\d+)"}]
    algorithm = {"TrainingImage": "trainshed", "TrainingInputMode": "File", "MetricDefinitions": definitions}
    peaks = []
    for count in (200_000, 2_000_000):
        name = shed.run(f"for n in range({count}): print(f'loss={{n}}')", AlgorithmSpecification=algorithm)
        shed.kill_service()  # So that the peak is the export's.
        command = [sys.executable, "-c", PEAK_OF_CHILD, TRAINSHED, "metrics", name, "--json"]
        peak_mb = float(subprocess.check_output(command))
        peaks.append(report(f"metrics --json, {count:,} points", [peak_mb], "MB"))
        report("The service meanwhile", [peak_memory_mb(shed.status()["pid"])], "MB")
    judge("The ratio", peaks[1] / peaks[0], under=1.5)


def ignore_file():
    times = []
    for count in (1000, 10_000):
        folder = Path(f"source-{count}")
        folder.mkdir()
        for number in range(count):
            (folder / f"{number}.csv").touch()
        (folder / ".gitignore").write_text("".join(f"/{number}.csv\n" for number in range(0, count, 2)))
        started = time.process_time()
        Source().add_folder(folder)
        times.append(report(f"{count:,} files, every second one ignored", [time.process_time() - started]))
    judge("The ratio", times[1] / times[0], under=15)


def augmented_manifest(shed):
    line = json.dumps({"text": "word " * 30, "label": 1}) + "\n"
    for size_mb in (8, 85):
        uri = shed.put(f"{size_mb}.manifest", line * (size_mb * 10**6 // len(line)))
        source = {"S3DataType": "AugmentedManifestFile", "AttributeNames": ["text", "label"]}
        script = "import gate; open('/opt/ml/input/data/train_0', 'rb').read(1); gate.wait()"
        name = shed.hold(script, InputDataConfig=[channel("train", uri, InputMode="Pipe", source=source)])
        agent = shed.show(name)["Trainshed"]["attempts"][0]["hosts"]["algo-1"]["agent_pid"]
        report(f"The agent, with an augmented manifest of {size_mb} MB", [peak_memory_mb(agent)], "MB")
        shed.release(name)
        shed.wait(name)


def overfull_archive(shed):
    thousand = b"".join(tarfile.TarInfo(str(number)).tobuf() for number in range(1000))
    uri = shed.put("overfull.tar.gz", gzip.compress(thousand) * 1100)
    started = time.perf_counter()
    reason = shed.failure(HyperParameters={"sagemaker_submit_directory": json.dumps(uri)})
    assert "has over 1,000,000 files" in reason, reason
    report("Refusing a source archive of 1,100,000 entries", [time.perf_counter() - started])


def main():
    with temporary_shed() as shed:
        ignore_file()
        overfull_archive(shed)
        augmented_manifest(shed)
        metrics_export(shed)


if __name__ == "__main__":
    main()
