from trainshed.diagnosis.requests import LogLines, diagnose_request, request_report

TEXT = """\
A request failed (Content-Type: text/csv, Accept: none, 12 bytes).
Traceback (most recent call last):
  File "inference.py", line 4, in input_fn
    return TABLE[body]
KeyError: 'a message
of two lines'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "/env/site-packages/sklearn/tree/_classes.py", line 9, in predict
    work()
AttributeError: 'DecisionTreeClassifier' object has no attribute 'monotonic_cst'
another request's own output
A request failed (Content-Type: text/csv, Accept: none, 112 bytes).
Traceback (most recent call last):
  File "inference.py", line 8, in predict_fn
ZeroDivisionError: division by zero
"""
LOG = LogLines(101, TEXT.splitlines())
WARNING = "Trying to unpickle estimator DecisionTreeClassifier from version 1.2.1 when using version 1.4.2. This might"


def test_a_request_gets_its_own_whole_traceback_and_the_versions_from_the_loading():
    report = request_report(LOG, content_type="text/csv", size_bytes=12, status=500)

    assert report == LogLines(101, LOG.lines[:13])
    found = diagnose_request(report, [WARNING], ())
    assert found.kind == "version_clash"
    assert found.summary.endswith("scikit-learn 1.2.1 saved the model, and 1.4.2 has loaded it.")
    assert found.evidence[-1].line == 113


def test_a_request_that_the_handler_refused_is_not_given_anothers_traceback():
    assert request_report(LOG, content_type="application/json", size_bytes=12, status=400) is None


def test_the_error_inside_a_torchscript_model_is_the_cause():
    text = """\
A request failed (Content-Type: text/csv, Accept: none, 5 bytes).
Traceback (most recent call last):
  File "/env/site-packages/torch/nn/modules/module.py", line 9, in _call_impl
    return forward_call(*args, **kwargs)
RuntimeError: The following operation failed in the TorchScript interpreter.
Traceback of TorchScript, original code (most recent call last):
  File "/env/site-packages/torch/nn/modules/linear.py", line 9, in forward
        return F.linear(input, self.weight, self.bias)
               ~~~~~~~~ <--- HERE
RuntimeError: mat1 and mat2 shapes cannot be multiplied (1x3 and 2x1)
"""
    report = request_report(LogLines(1, text.splitlines()), content_type="text/csv", size_bytes=5, status=500)

    assert (
        diagnose_request(report, (), ()).summary
        == "The request's rows have 3 values, and the model expects 2."
    )


def test_nobody_is_told_to_edit_the_model_server():
    text = """\
Traceback (most recent call last):
  File "/kit/trainshed/image-packages/_trainshed_server/frameworks/xgboost/boosters.py", line 70, in _load
    raise ValueError(
ValueError: The file xgboost-model is not a Booster that XGBoost 3.2.0 can load.
"""
    found = diagnose_request(LogLines(1, text.splitlines()), [], ())

    assert found.summary.startswith("The model server raised ValueError: The file xgboost-model")
    assert found.fix.startswith("Check the model's files")
