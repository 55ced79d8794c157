import sys

from support.components import ROOT, python_like_ours


def test_a_real_kernel_connects_streams_is_interrupted_and_restarts(offline):
    python_like_ours("sdk-v3")
    (packages,) = (ROOT / ".envs/sdk-v3").glob("lib/*/site-packages")
    done = offline(sys.executable, ROOT / "tests/product/sdk/launchers/kernel.py", packages)
    assert "ALL PASSED" in done.stdout, done.stdout
    assert done.stdout.endswith("Stray packets: 0\n")
