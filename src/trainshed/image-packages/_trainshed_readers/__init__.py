"""Strict readers of the tabular formats that built-in algorithms take. They run inside the job.

Each reader yields the `Batch`es of one file, and `table.py` joins those into one table. Built-in XGBoost and the
stand-in `sagemaker_xgboost_container` use them. Data that is not as it should be raises `BadData`, with its place.
"""
