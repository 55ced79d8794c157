"""Finds the files that git would ignore, also in a folder that is in no repository.

`folder_walk.py` starts with the rules that `GitIgnore.inherited` gives, adds those of each folder that it enters, and
asks `is_ignored` about each entry. A `Rules` holds the patterns of one .gitignore file.
"""

import fnmatch
import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

# A pattern with any of these cannot be looked up as a plain name: a wildcard, an escape, "//" or a space at an end.
_IS_GLOB = re.compile(r"[*?\[\\]|//|^\s|\s$")


class _Rule(NamedTuple):
    """One line of a .gitignore file. Rules compare by their line, since the last that matches decides."""

    line: int
    ignores: bool  # False for a line that starts with "!".
    folders_only: bool  # True for a line that ends with "/".

    def applies(self, *, is_folder: bool) -> bool:
        return is_folder or not self.folders_only


class _Glob:
    """A pattern with wildcards. It matches a path itself, and not what lies below that."""

    def __init__(self, pattern: str) -> None:
        pattern = re.sub(r"(?<!\\) +$", "", pattern)  # Git drops closing spaces, unless they are escaped.
        # A pattern with a slash is anchored: it starts at its file's folder. Any other matches a name at any depth.
        self._is_anchored = "/" in pattern
        self._parts = [_for_fnmatch(part) for part in pattern.removeprefix("/").split("/")]

    def matches(self, names: Sequence[str]) -> bool:
        """Return whether it matches the path that has these names, counted from its file's folder."""
        if self._is_anchored:
            return _parts_match(self._parts, names)
        return fnmatch.fnmatchcase(names[-1], self._parts[0])


class Rules:
    """One file's rules. Plain names go in a dictionary, since trying each line of a long file would be slow."""

    def __init__(self, lines: Sequence[str], base: Path) -> None:
        self._base = os.path.join(base, "")
        # The key is a bare name, such as "data", or a path from the base, such as "/src/data".
        self._by_name: dict[str, list[_Rule]] = {}
        self._globs: list[tuple[_Glob, _Rule]] = []
        for number, line in enumerate(lines):
            self._add(number, line)

    def decide(self, path: Path, *, is_folder: bool) -> bool | None:
        """Return whether the last rule that matches ignores the path, or None if none matches."""
        relative = str(path).removeprefix(self._base)
        named = [*self._by_name.get(path.name, ()), *self._by_name.get(f"/{relative}", ())]
        last_named = max((rule for rule in named if rule.applies(is_folder=is_folder)), default=None)
        names = relative.split("/")
        for glob, rule in reversed(self._globs):
            if last_named and rule.line < last_named.line:
                break  # Only a glob on a later line can overrule it.
            if rule.applies(is_folder=is_folder) and glob.matches(names):
                return rule.ignores
        return last_named.ignores if last_named else None

    def _add(self, number: int, line: str) -> None:
        if line.startswith("#"):
            return
        folders_only = line.rstrip(" ").endswith("/")
        pattern = line.rstrip(" ")[:-1] if folders_only else line
        rule = _Rule(number, ignores=not pattern.startswith("!"), folders_only=folders_only)
        name = pattern.removeprefix("!")
        if _IS_GLOB.search(name):
            self._globs.append((_Glob(name), rule))
            return
        is_anchored = "/" in name
        key = f"/{name.removeprefix('/')}" if is_anchored else name
        self._by_name.setdefault(key, []).append(rule)


def is_ignored(files: Sequence[Rules], path: Path, *, is_folder: bool) -> bool:
    """Return whether the rules ignore the path itself, whatever they say of its parents.

    `files` has the rules of each .gitignore file from the outermost down. The innermost that matches decides.
    """
    for rules in reversed(files):
        decision = rules.decide(path, is_folder=is_folder)
        if decision is not None:
            return decision
    return False


class GitIgnore:
    """The rules for one walk down from `root`, an absolute path. It need not be in a repository."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._repository = next((f for f in (root, *root.parents) if os.path.exists(f / ".git")), None)

    def inherited(self) -> list[Rules]:
        """Return the repository's rules from above the root, unless they ignore the root itself."""
        if self._repository is None:
            return []
        rules = _read(self._repository / ".git" / "info" / "exclude", self._repository)
        folder = self._repository
        for part in self._root.relative_to(self._repository).parts:
            rules += self.rules_in(folder)
            folder /= part
            if is_ignored(rules, folder, is_folder=True):
                return []
        return rules

    @staticmethod
    def rules_in(folder: Path) -> list[Rules]:
        """Return a list with the rules of the folder's .gitignore, or an empty list if it has none."""
        return _read(folder / ".gitignore", folder)

    @cached_property
    def tracked(self) -> frozenset[str]:
        """The files that git tracks and their parent folders, relative to the root. Git never ignores those."""
        if self._repository is None:
            return frozenset()
        import subprocess

        # With core.fsmonitor, the repository's settings could make git start another program.
        command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z"]
        try:
            listing = subprocess.run(command, cwd=self._root, capture_output=True, timeout=60).stdout
        except (OSError, subprocess.TimeoutExpired):
            return frozenset()
        names = set()
        for name in os.fsdecode(listing).split("\0"):
            while name and name not in names:
                names.add(name)
                name = name.rpartition("/")[0]
        return frozenset(names)


def _read(file: Path, base: Path) -> list[Rules]:
    if not os.path.isfile(file):
        return []
    lines = os.fsdecode(file.read_bytes()).removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    return [Rules(lines, base)]


def _for_fnmatch(part: str) -> str:
    """Return a part of a git pattern as fnmatch writes it, with no backslash and with `[!` for `[^`."""

    def rewrite(match: re.Match[str]) -> str:
        escaped = match[1]
        if escaped is None:
            return "[!"
        return f"[{escaped}]" if escaped in "*?[" else escaped

    return re.sub(r"\\(.)|\[\^", rewrite, part)


def _parts_match(parts: Sequence[str], names: Sequence[str]) -> bool:
    """Match a pattern's parts against a path's names. `**` is any number of names, and at the end at least one."""
    if not parts or not names:
        return not parts and not names
    if parts[0] != "**":
        return fnmatch.fnmatchcase(names[0], parts[0]) and _parts_match(parts[1:], names[1:])
    if len(parts) == 1:
        return True
    return any(_parts_match(parts[1:], names[skipped:]) for skipped in range(len(names)))
