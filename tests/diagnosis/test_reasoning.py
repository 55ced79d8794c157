"""What ended the job, how sure that is, and which changes to a log must not change the answer."""

import random

import pytest

from trainshed.diagnosis.reader import diagnose
from trainshed.diagnosis.render import headline, render


def raised(exception, top="<module>", source="go()"):
    return (
        f'Traceback (most recent call last):\n  File "fit.py", line 7, in {top}\n    {source}\n{exception}\n'
    )


def steps(count):
    return "".join(f"step {number} loss 0.5\n" for number in range(count))


BANNER = "Reading the settings from fit.yaml\nBuilding the model with 4 layers\n"
FINISHED = "Training complete.\n"
TIME_LIMIT = "slurmstepd: error: *** JOB 41 ON n1 CANCELLED AT 2025-01-02T03:04:05 DUE TO TIME LIMIT ***\n"
KEY_ERROR = raised("KeyError: 'label'")
GPU_FULL = "torch.OutOfMemoryError: CUDA out of memory."
NO_SPACE = "OSError: [Errno 28] No space left on device"
SHARING = "/v/site-packages/torch/multiprocessing/reductions.py"
UNPACKING = "ValueError: not enough values to unpack (expected 4, got 1)"
TIMEOUT = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)\n"
NOISE = (
    "/v/site-packages/x.py:3: UserWarning: Using the slow path:\nNo module named 'fast_path'\n",
    "W0102 03:04:05.000 7 store.cpp:12] recv failed: Connection reset by peer\n",
    "ERROR: pip's dependency resolver does not take every package into account.\n",
    "Exception ignored in: <function Pool.__del__>\n" + raised("OSError: handle is closed", top="__del__"),
    "Could not load dynamic library 'libnvinfer.so.7'\n",
    "WARNING ValueError: a.png is no image, skipping\n",
)
ECHOES = (
    raised("RuntimeError: Connection closed by peer [10.0.0.2]:4000"),
    TIMEOUT + "terminate called after throwing an instance of 'c10::DistBackendError'\n",
    raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError:"),
    "srun: error: n1: task 0: Exited with exit code 1\n",
    "slurmstepd: error: *** STEP 41.0 ON n1 CANCELLED AT 2025-01-02T03:04:05 ***\n",
    "Job finished.\n",
    TIME_LIMIT,
)
PREFIXES = (
    "",
    "[rank3]: ",
    " 3: ",
    "node07: [rank3]: ",
    "[pod/fit-0/main] ",
    "(fit pid=91) ",
    "[1,3]<stderr>:",
)
FAILURES = {
    "model_code": KEY_ERROR,
    "gpu_oom": raised(GPU_FULL),
    "missing_module": raised("ModuleNotFoundError: No module named 'timm'"),
    "bad_arguments": "fit.py: error: unrecognized arguments: --rate 3\n",
    "native_crash": "Segmentation fault (core dumped)\n",
}
# Each log, with its kind and whether that is sure.
CASES = {
    "time limit while working": (steps(5) + TIME_LIMIT, "hang", True),
    "error caused by the stop": (steps(5) + TIME_LIMIT + KEY_ERROR, "hang", True),
    "complaint before a stop": ("run.sh: line 2: conda: command not found\n" + TIME_LIMIT, "hang", True),
    "requeued and finished": (TIME_LIMIT + steps(40) + FINISHED, "none", False),
    "survived and finished": (raised(GPU_FULL, top="probe") + steps(2) + FINISHED, "none", True),
    "printed and trained on": (KEY_ERROR + steps(40) + FINISHED, "none", False),
    "buffered steps after the end": (KEY_ERROR + steps(5), "model_code", False),
    "done echoed after a failure": (
        "run.sh: line 2: python: command not found\nDone\n",
        "entry_point",
        False,
    ),
    "two different failures": (KEY_ERROR + raised("OSError: no rows"), "model_code", False),
    "the last run fails": (BANNER + KEY_ERROR + BANNER + raised(GPU_FULL), "gpu_oom", False),
    "a stop ends only its own run": (BANNER + TIME_LIMIT + BANNER + raised(GPU_FULL), "gpu_oom", True),
    "a worker fills a disk": (raised(f"{NO_SPACE}: '/tmp/a'").replace("fit.py", SHARING), "disk_full", True),
    "a worker fills shared memory": (raised(NO_SPACE).replace("fit.py", SHARING), "shared_memory", True),
    "a kernel's assertion, long before the error": (
        "Assertion `target_val >= zero &&\n"
        + "Layer built\n" * 30
        + raised("RuntimeError: CUDA error: device-side assert"),
        "bad_data",
        True,
    ),
    "the last run finishes": (BANNER + KEY_ERROR + BANNER + steps(4) + FINISHED, "none", False),
    "only a time-out": (TIMEOUT, "distributed_timeout", False),
    "a kill": (steps(3) + "Killed\n", "host_oom", False),
    "a confirmed kill": (
        "Killed\nslurmstepd: error: Detected 1 oom_kill event in StepId=4.0.\n",
        "host_oom",
        True,
    ),
    "a bare line": ("CUDA out of memory\nsaving the plots\n", "gpu_oom", False),
    "set-up complains, results follow": (
        "run.sh: line 2: module: command not found\nf1: 0.8\n",
        "none",
        False,
    ),
    "wandb's summary is no work": (KEY_ERROR + "wandb: loss 0.1\n" * 4, "model_code", True),
    "wandb sees the exit": (steps(3) + "wandb: Find logs at: ./wandb\n", "none", False),
    "breaks off": ("Epoch 3/10\n50/50 [=====] loss: 0.4\n", "unknown", False),
    "reaches its total": ("Epoch 10/10\n50/50 [=====] loss: 0.4\n", "none", False),
    "Ctrl-C": (steps(3) + raised("KeyboardInterrupt") + KEY_ERROR, "interrupted", True),
    "hidden exit code": (KEY_ERROR + "Reporting training SUCCESS\n", "model_code", False),
    "Hydra cuts the traceback": (
        raised("KeyError: 3", top="main")
        + "Set HYDRA_FULL_ERROR=1 for a complete stack trace.\n"
        + "-\na\n" * 90,
        "model_code",
        False,
    ),
    "one script dies twice": (KEY_ERROR + raised(GPU_FULL), "gpu_oom", False),
    "the last run has only started": (
        BANNER + KEY_ERROR + BANNER + raised(GPU_FULL) + BANNER,
        "gpu_oom",
        False,
    ),
    "the last run is killed": (BANNER + KEY_ERROR + BANNER + "Killed\n", "host_oom", False),
    "a crash long before the stop": (KEY_ERROR + steps(40) + TIME_LIMIT, "hang", False),
    "a complaint before a time-out": (
        "Network is unreachable\n" + raised(f"OSError: {TIMEOUT}"),
        "network",
        False,
    ),
    "only start-up": ("Seed set to 1\nGPU available: True\n" + BANNER + "Layers: 4\n", "unknown", False),
    "SageMaker's end is missing": ("Starting - Starting the training job\nf1: 0.8\n", "unknown", False),
    "a warm pool's success": ("Completed - Resource retained for reuse\n", "none", True),
    "short of the planned epochs": ("epochs: 50\nepoch 20 loss 0.1\n", "unknown", False),
    "at the planned epochs": ("epochs: 7\nepoch 7 loss 0.1\n", "none", False),
    "a full bar with no drawing": ("100% 6/6 [00:03<00:00, 2.0it/s]\n", "none", False),
    "an epoch has only begun": ("epoch 9:\nloss=0.9\nepoch 10:\n", "unknown", False),
    "rows of numbers just stop": ("1.5 0.25\n" * 30, "unknown", False),
    "a validation between epochs": ("Epoch 3/10\nValidation accuracy: 0.8\n", "unknown", False),
    "a test after an early end": ("Epoch 3/10\nTest accuracy: 0.8\n", "none", False),
    "the best so far": ("Epoch 3/100 loss 0.3 best 0.81\n", "unknown", False),
    "caught, and a score follows": (
        raised("ValueError: x", top="trial") + "Best score: 0.9\n",
        "none",
        False,
    ),
    "clean-up complains": (
        steps(3) + FINISHED + "run.sh: line 9: deactivate: command not found\n",
        "none",
        True,
    ),
    "the stop reaches a peer first": (ECHOES[0] + TIME_LIMIT, "hang", False),
    "Ctrl-C ends only the wait": (
        "KeyboardInterrupt    " + raised("KeyboardInterrupt").replace("fit.py", "/v/sagemaker/session.py"),
        "interrupted",
        False,
    ),
    "in a loop": (steps(3) + "Shuffled the buffer\n" * 9, "unknown", False),
}


@pytest.mark.parametrize("name", CASES)
def test_what_ended_the_job_and_whether_that_is_sure(name):
    log, kind, sure = CASES[name]
    found = diagnose(log)
    assert (found.kind, found.sure) == (kind, sure), render(found)
    if found.verdict == "cause":
        assert bool(found.missing) != sure
        assert render(found).startswith("Cause" if sure else "Likely cause")
        assert headline(found, 200).startswith("Likely cause") != sure
    if found.verdict == "no_failure":
        assert not found.fix


@pytest.mark.parametrize("epoch", [2, 3, 10, 15, 17, 99])
@pytest.mark.parametrize("form", ["epoch {} loss 0.5\n", "epoch {}:\nloss=0.5\n", "epoch {} step 70\n"])
def test_an_epochs_number_does_not_show_that_the_work_is_done(epoch, form):
    found = diagnose(form.format(epoch - 1) + form.format(epoch))
    assert found.verdict == "cause_absent"
    assert "neither how much work was planned nor its end" in found.summary


@pytest.mark.parametrize("kind", FAILURES)
def test_noise_echoes_and_prefixes_change_no_cause(kind):
    plain = diagnose(FAILURES[kind])
    for seed in range(25):
        chance = random.Random(seed)
        prefix = chance.choice(PREFIXES)
        own = "".join(chance.sample(NOISE, 3)) + steps(chance.randrange(4)) + FAILURES[kind]
        log = "".join(prefix + line for line in own.splitlines(keepends=True))
        log += "".join(chance.sample(ECHOES, chance.randrange(4)))
        found = diagnose(log)
        assert (found.kind, found.exception, found.sure) == (kind, plain.exception, True), log


def test_noise_does_not_fail_a_success():
    for seed in range(25):
        chance = random.Random(seed)
        log = "".join([*chance.sample(NOISE, 3), steps(3), FINISHED, *chance.sample(NOISE, 2)])
        assert diagnose(log).verdict == "no_failure", log


@pytest.mark.parametrize(
    ("sign", "platform", "advice"),
    [
        ("", "plain", "Give the job more RAM"),
        ("srun: error: n1: task 0: Exited with exit code 1", "slurm", "#SBATCH --mem"),
        ("[pod/fit-0/main] bye", "kubernetes", "resources.limits.memory"),
        ("SM_CHANNELS=[] on ml.m5.large", "sagemaker", "more RAM than ml.m5.large"),
        ("[trainshed] Started.", "trainshed", "beside fewer jobs"),
    ],
)
def test_the_fix_fits_where_the_job_ran(sign, platform, advice):
    found = diagnose(raised("MemoryError") + sign)
    assert found.platform == platform
    assert advice in found.fix


@pytest.mark.parametrize(
    ("log", "advice"),
    [
        ("batch_size=48\n" + raised(GPU_FULL), "Lower batch_size from 48 to 24"),
        ("SM_CHANNELS=[]\n" + raised("FileNotFoundError: '/opt/ml/input/data/val/a'"), "channel named `val`"),
        (raised(UNPACKING, source="a, b, c, d = confusion_matrix(y, p).ravel()"), "labels=[0, 1]"),
        (raised(UNPACKING, source="a, b, c, d = env.step(action)"), "terminated, truncated"),
        (raised(UNPACKING, source="n, c, h, w = x.shape"), "`x.shape` has another number of dimensions"),
        (raised(UNPACKING, source="for a, b, c, d in loader:"), "each item of `loader`"),
        (raised("TypeError: Unsupported type <class 'int'>, not a torch.Tensor"), "torch.as_tensor"),
        (raised("KeyError: \"Unable to open object (object 'x' doesn't exist)\""), "The file has no `x`"),
        (raised("KeyError: 'There is no item named a in the archive'"), "entry that the message describes"),
        (raised("KeyError: 'sale price'"), "Add 'sale price' to"),
        (
            "SM_CHANNELS=[]\n" + raised("AttributeError: 'str' object has no attribute 'get'"),
            "arrives as text",
        ),
        ("usage: setup.py [global_opts] cmd1\nerror: option --rate not recognized", "the entry point"),
        ("batch_size=1\n" + raised(GPU_FULL), "is 1 already"),
        (raised(GPU_FULL, top="evaluate"), "while evaluating"),
        (
            raised(f"{GPU_FULL} (GPU 0; 16 GiB total capacity; 1 GiB free; 2 GiB reserved in total)"),
            "hold 13.0 GiB",
        ),
        (raised("ModuleNotFoundError: No module named 'cv2'"), 'pip install "opencv-python-headless"'),
        (raised("ModuleNotFoundError: No module named 'utils'"), "utils looks like your own code"),
        ("conda: not found\n" + raised("ModuleNotFoundError: No module named 'torch'"), "never activated"),
        (raised("OSError: port: 29500, address already in use"), "--master_port=29501"),
        (raised("FileNotFoundError: 'out/a.pt'", source="torch.save(a, b)"), "os.makedirs('out', "),
        (raised("OSError: No rows. Please pass split='all'."), "own advice for fit.py"),
        (raised("RuntimeError: CUDA error: out of memory"), "full before training began"),
        ("32%|#  | 8/25 [7:58:10<6:07:27]" + TIME_LIMIT, "6:07:27 to go"),
        ("{'FailureReason': 'AlgorithmError: Key'\n 'Error: \\'rate\\''}", "Add 'rate' to"),
    ],
)
def test_the_fix_uses_what_the_log_says(log, advice):
    assert advice in diagnose(log).fix


def test_a_fault_in_the_toolkit_is_not_called_the_users_code():
    log = raised("KeyError: 'hosts'", top="main").replace(
        "fit.py", "/v/site-packages/sagemaker_training/environment.py"
    )
    found = diagnose(log)
    assert (found.kind, found.frame) == ("local_env", None)
    assert "none of your code" in found.summary
