"""The runner of launchers' checks misses no failure. If it did, the tests beside this one would prove nothing."""

import sys

import pytest

from support.sdk.launchers import Check, CheckRunner, Launcher


class Plain(Launcher):
    def command(self):
        return [sys.executable, self.path]


FAILING = Plain("failing.py", "no-sdk")


def test_each_failure_reaches_its_own_test_and_no_other(tmp_path_factory):
    runner = CheckRunner(tmp_path_factory)

    with pytest.raises(pytest.fail.Exception, match=r"(?s)failing\.py.*in raise_an_error.*KeyError: 'label'"):
        runner.run(Check(FAILING, "raise_an_error"))
    with pytest.raises(AssertionError, match="nowhere to go"):
        runner.run(Check(FAILING, "send_a_stray_packet"))
    runner.run(Check(FAILING, "be_the_third_in_this_process"))
    with pytest.raises(pytest.fail.Exception, match="The launcher ended"):
        runner.run(Check(FAILING, "crash"))
    runner.run(Check(FAILING, "send_a_stray_packet_at_exit"))
    with pytest.raises(AssertionError, match="Stray packets: 1"):
        runner.close()
