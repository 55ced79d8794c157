"""Uploads what a job saved. A plan has two kinds of output.

A `MergedOutput`, such as the model, is gathered from all hosts at the job's end, usually into one archive
(merged.py). A `FileOutput`, such as TensorBoard's folder, is uploaded by each host file by file
(file_by_file.py).
"""
