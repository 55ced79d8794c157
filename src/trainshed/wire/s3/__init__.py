"""The S3 protocol over the object store. The bucket is named in the path, and not in the host's name.

`routes.py` picks the operation. A few words recur: a blob is the file that holds an object's bytes, a draft is
a blob that is still being written, and a link is a bucket whose objects are in a folder or in another S3 store.
"""
