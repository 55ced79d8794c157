"""Calls `connect()` late, as a notebook would: the SDK is imported, and has made its clients."""

import site
import sys

import checks
import sagemaker
from checks import REPORTER, no_sdk_sleeps, report_in, write
from sagemaker.sklearn import SKLearn

session = sagemaker.Session()
site.addsitedir(sys.argv.pop(1))  # Where trainshed is installed.


def check_an_earlier_session_trains_here():
    import trainshed

    trainshed.connect()
    estimator = SKLearn(
        write("reporter.py", REPORTER),
        framework_version="1.2-1",
        role=sagemaker.get_execution_role(session),
        instance_type="ml.m5.large",
        sagemaker_session=session,
    )
    with no_sdk_sleeps():
        estimator.fit()
    assert report_in(estimator.model_data)["python"] == sys.prefix


checks.serve(globals())
