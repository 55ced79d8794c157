"""SageMaker's requests and responses, to and from our records. `service/operations/` calls these.

Each kind of job or resource has a folder, in which the same file names recur:

    create.py     turns a Create request into a validated record, or raises InvalidRequest.
    describe.py   turns a record into the answers to Describe and List.
    unserved.py   lists the fields that trainshed refuses, and those that it stores with no effect.
    rerun.py      makes the Create request for `trainshed rerun`.

`common/` has what the kinds share.
"""
