"""Compares, lists and shortens the names in a fix: those of options, files and packages.

The diagnosis of a log, the advice for our own jobs and the checks before a job share these.
"""

import difflib
import posixpath
import re
from collections.abc import Iterable

# How much of two names must agree, from 0 to 1, for one to count as a misspelling of the other.
_TYPO_SIMILARITY = 0.8
FILE_SIMILARITY = 0.75  # The same, for the paths of files.
_MAX_LISTED = 8
# The name to give pip, for modules that are imported by another name.
_PACKAGES = {
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "yaml": "pyyaml",
    "bs4": "beautifulsoup4",
    "dotenv": "python-dotenv",
    "dateutil": "python-dateutil",
    "ignite": "pytorch-ignite",
    "hydra": "hydra-core",
    "imblearn": "imbalanced-learn",
    "pkg_resources": "setuptools",
    "flash_attn": "flash-attn",
    "flash_attn_2_cuda": "flash-attn",
    "pytorch_lightning": "pytorch-lightning",
    "faiss": "faiss-cpu",
    "git": "GitPython",
    "absl": "absl-py",
    "attr": "attrs",
    "clip": "openai-clip",
    "open_clip": "open_clip_torch",
    "umap": "umap-learn",
    "Bio": "biopython",
    "tree": "dm-tree",
    "haiku": "dm-haiku",
    "jwt": "PyJWT",
}


def package_of(module: str) -> str | None:
    """Return the package of a well-known module whose package has another name, or else None."""
    return _PACKAGES.get(module)


def normalised(package: str) -> str:
    """Return a package's name in the form in which pip compares names."""
    return re.sub(r"[-_.]+", "-", package).lower()


def other_spelling(option: str, known: Iterable[str]) -> str | None:
    """Return the first known option that differs only in case, dashes and underscores."""
    return next((other for other in known if _loosely(other) == _loosely(option)), None)


def closest(name: str, known: Iterable[str], similarity: float = _TYPO_SIMILARITY) -> str | None:
    """Return the known name that is most like `name`, or None if none is as similar as asked."""
    matches = difflib.get_close_matches(name, known, n=1, cutoff=similarity)
    return matches[0] if matches else None


def with_same_name(path: str, files: Iterable[str]) -> list[str]:
    """Return the files that have the same name as `path`, in whatever folder."""
    return [file for file in files if posixpath.basename(file) == posixpath.basename(path)]


def listed(names: Iterable[str], limit: int = _MAX_LISTED) -> str:
    """Return the first few names for a sentence, as in "a, b, and more". With no names, it is "nothing"."""
    every = list(names)
    more = ", and more" if len(every) > limit else ""
    return (", ".join(every[:limit]) or "nothing") + more


def shortened(text: str, length: int) -> str:
    """Return the first `length` characters of a text, with "..." after them if it is longer."""
    return text if len(text) <= length else text[:length] + "..."


def _loosely(option: str) -> str:
    return option.replace("_", "").replace("-", "").lower()
