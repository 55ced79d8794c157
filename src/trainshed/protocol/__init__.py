"""What goes over the wire, apart from HTTP servers: signatures, the validation of requests, and the forms of answers.

`sagemaker/` turns AWS's requests into our records, and our records into AWS's responses. The `*_summary.py` files give
the JSON of trainshed's own API, which the service writes and its clients read.
"""
