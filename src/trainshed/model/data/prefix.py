"""Where the objects under an S3 prefix land in a folder."""

from collections.abc import Sequence

from trainshed.model.errors import TrainshedError

MAX_NAME_BYTES = 255  # Of one part of a path.


def is_within(path: str, folder: str) -> bool:
    """Return whether `path` is `folder`, or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def key_is_under(key: str, prefix: str) -> bool:
    """Return whether an S3 key is `prefix`, or is in the folder of that name.

    It is not if it only starts with the same letters, as `train2/x` does with `train`.
    """
    folder = prefix if prefix.endswith("/") else prefix + "/"
    return not prefix or key == prefix or key.startswith(folder)


def parent_prefix(key: str) -> str:
    """Return a key up to and with its last slash, or "" if it has none."""
    folder, slash, _ = key.rpartition("/")
    return folder + slash


def local_names(prefix: str, keys: Sequence[str]) -> list[str]:
    """Return a relative path for each key. One that ends with a slash is a folder, and "" is the top.

    Under the prefix `data/train`, the key `data/train/a` becomes `a`. A key that only starts with the same
    letters is named from the folder above, so `data/train2/a` becomes `train2/a`.
    """
    parent = parent_prefix(prefix)
    names = []
    for key in keys:
        is_below = key != prefix and key_is_under(key, prefix)
        start = len(prefix) if is_below else len(parent)
        parts = [part for part in key[start:].split("/") if part not in ("", ".")]
        has_long_part = any(len(part.encode(errors="replace")) > MAX_NAME_BYTES for part in parts)
        if ".." in parts or "\0" in key or has_long_part:
            raise TrainshedError(
                f"The key {key!r} cannot be a file: it has a '..' part, a NUL, or a part of over 255 bytes.",
                "Rename the object, or move it out of the prefix.",
            )
        name = "/".join(parts)
        names.append(f"{name}/" if name and key.endswith("/") else name)
    _check_clashes(keys, names)
    return names


def _check_clashes(keys: Sequence[str], names: list[str]) -> None:
    """Raise if two keys need the same file, or one needs a folder where the other needs a file."""
    # For each path, the first key that needs it as a file, or as a folder.
    files: dict[str, str] = {}
    folders: dict[str, str] = {}
    for key, name in zip(keys, names, strict=True):
        if name and not name.endswith("/"):
            if name in folders:
                _require_same_key(folders[name], key)
            else:
                files.setdefault(name, key)
                _require_same_key(files[name], key)
        # The key also needs every folder above it. A folder that is known already has had its parents checked.
        folder = name.rpartition("/")[0]
        while folder and folder not in folders:
            folders[folder] = key
            if folder in files:
                _require_same_key(files[folder], key)
            folder = folder.rpartition("/")[0]


def _require_same_key(first: str, key: str) -> None:
    """Raise if the place that `key` needs was first taken by another key."""
    if first != key:
        raise TrainshedError(
            f"The keys {first!r} and {key!r} need the same place in a folder.",
            "Rename one, or narrow the prefix; ending it with a slash selects only that folder.",
        )
