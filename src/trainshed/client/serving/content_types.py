"""Tells a request's content type from its file's name, or from its text."""

import mimetypes
import posixpath

CSV = "text/csv"
JSON = "application/json"
# Those whose every line is a record.
LINE_TYPES = (CSV, "application/jsonlines", "text/libsvm", "text/x-libsvm")
_BY_EXTENSION = {
    ".csv": CSV,
    ".json": JSON,
    ".jsonl": "application/jsonlines",
    ".libsvm": "text/libsvm",
    ".npy": "application/x-npy",
    ".npz": "application/x-npz",
    ".parquet": "application/x-parquet",
}


def type_of_file(name: str) -> str | None:
    """Return the content type that a file's name implies, if it does."""
    extension = posixpath.splitext(name)[1].lower()
    return _BY_EXTENSION.get(extension) or mimetypes.types_map.get(extension)


def type_of_text(body: bytes) -> str:
    """Return JSON for a text that opens as JSON does, and else CSV."""
    return JSON if body.lstrip().startswith((b"[", b"{", b'"')) else CSV
