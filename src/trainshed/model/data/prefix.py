"""Where the objects under an S3 prefix land in a folder."""

from collections.abc import Sequence

from trainshed.model.errors import TrainshedError

MAX_NAME_BYTES = 255  # Of one part of a path.


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_inside(prefix: str, key: str) -> bool:
    """False for a key that only starts with the same letters, as `train2/x` does with `train`."""
    return key == prefix or not prefix or key.startswith(prefix if prefix.endswith("/") else prefix + "/")


def local_names(prefix: str, keys: Sequence[str]) -> list[str]:
    """A relative path for each key. One that ends with a slash is a folder, and an empty one is the top."""
    parent = prefix[: prefix.rfind("/") + 1]
    names = []
    for key in keys:
        below = key != prefix and is_inside(prefix, key)
        parts = [part for part in key[len(prefix if below else parent) :].split("/") if part not in ("", ".")]
        if (
            ".." in parts
            or "\0" in key
            or any(len(part.encode(errors="replace")) > MAX_NAME_BYTES for part in parts)
        ):
            raise TrainshedError(
                f"The key {key!r} cannot be a file: it has a '..' part, a NUL, or a part of over 255 bytes.",
                "Rename the object, or move it out of the prefix.",
            )
        is_folder = key.endswith("/") or not parts
        names.append("/".join(parts) + "/" * (is_folder and bool(parts)))
    _check_clashes(keys, names)
    return names


def _check_clashes(keys: Sequence[str], names: list[str]) -> None:
    files: dict[str, str] = {}
    folders: dict[str, str] = {}
    for key, name in zip(keys, names, strict=True):
        other = key
        if name and not name.endswith("/"):
            other = folders.get(name) or files.setdefault(name, key)
        while other == key and (name := name.rpartition("/")[0]) and name not in folders:
            folders[name] = key
            other = files.get(name, key)
        if other != key:
            raise TrainshedError(
                f"The keys {other!r} and {key!r} need the same place in a folder.",
                "Rename one, or narrow the prefix; ending it with a slash selects only that folder.",
            )
