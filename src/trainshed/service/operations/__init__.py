"""SageMaker's operations: a request document in, a response document out. `table.py` lists them all."""
