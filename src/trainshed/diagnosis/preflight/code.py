"""Parses a job's entry point and the uploaded modules that it imports, for the other checks to read.

"The upload" is the code that was sent with the job, and the entry point is its main script. Parsing stops at a limit
on bytes and on modules, so that a large project does not delay its job.
"""

import ast
import functools
import posixpath
import re
import sys
import warnings
from collections.abc import Iterator

from trainshed.diagnosis.preflight.facts import Files, Finding, PreflightJob, Report

Import = ast.Import | ast.ImportFrom
_MAX_MODULES = 200
_OUR_PYTHON = sys.version_info[:2]
# The syntax errors that no newer Python accepts either.
_NEVER_VALID = re.compile(r"Missing parentheses|was never closed|outside (?:function|loop)|null bytes")


class Module:
    """One parsed file of the upload."""

    def __init__(self, path: str, source: bytes, tree: ast.Module) -> None:
        self.path = path
        self.source = source
        self.tree = tree
        self.functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        self._origins: dict[str, str] = {}  # After `import numpy as np`, it has "np": "numpy".

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree))

    def note_import(self, node: Import) -> None:
        """Remember the full names behind the names that an import binds, for `dotted`."""
        for alias, full_name in zip(node.names, imported_names(node), strict=True):
            if alias.asname or isinstance(node, ast.ImportFrom):  # A plain `import a` binds its own name.
                self._origins[alias.asname or alias.name] = full_name

    def dotted(self, node: ast.AST) -> str:
        """Return the full name of `a.b.c`, through the imports noted so far, or "" for another expression."""
        parts = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            return ""
        return ".".join([self._origins.get(node.id, node.id), *reversed(parts)])


class Code:
    """The upload's Python files, each parsed when it is first asked for."""

    def __init__(self, job: PreflightJob, entry_point: str, report: Report) -> None:
        """Parse the entry point. `report` gets syntax errors, and the files that cannot be checked."""
        self._job = job
        self._report = report
        # The folders from which absolute imports start: the script's own, and the upload's top.
        self.roots = tuple(dict.fromkeys([posixpath.dirname(entry_point), ""]))
        self._modules: dict[str, Module | None] = {}  # By path. None is a file that could not be parsed.
        self._bytes_left = job.max_code_bytes
        self.entry = self.load(entry_point, must_parse=True)

    def load(self, path: str, *, must_parse: bool = False) -> Module | None:
        """Return a file's module, or None if it cannot be read. With `must_parse`, report a syntax error."""
        if path not in self._modules:
            self._modules[path] = self._parse(path, must_parse)
        return self._modules[path]

    def locate(self, name: str, importer: Module, files: Files | None = None) -> str | None:
        """Return a module's file, or a namespace package's folder with a slash. The name may be relative.

        It looks in `files`, or by default in the upload, and returns None if the module is not there.
        """
        files = files or self._job.upload
        dots, parts = _split_name(name)
        roots = self.roots
        if dots:
            # One dot is the importer's own folder, and each further dot goes up.
            roots = ("/".join(importer.path.split("/")[: -len(dots)]),)
        folders = [part for part in parts if part]
        stems = [posixpath.join(root, *folders) for root in roots]
        for stem in stems:
            for path in (posixpath.join(stem, "__init__.py"), f"{stem}.py"):
                if files.is_file(path):
                    return path
        for stem in stems:
            if stem and files.is_folder(stem):
                return f"{stem}/"
        return None

    def imported(self, node: Import, importer: Module) -> Iterator[str]:
        """Yield the upload's files that an import runs, packages first."""
        for name in imported_names(node):
            dots, parts = _split_name(name)
            for count in range(1, len(parts) + 1):
                path = self.locate(dots + ".".join(parts[:count]), importer)
                if path is None:
                    break
                if path.endswith(".py"):
                    yield path

    @functools.cached_property
    def modules(self) -> list[Module]:
        """The modules that the script may import, on any branch, as far as they could be read."""
        found = [self.entry] if self.entry else []
        for module in found:  # The list grows as it is read.
            for node in module.nodes:
                if isinstance(node, Import):
                    module.note_import(node)
                    loaded = [self.load(path) for path in self.imported(node, module)]
                    found += [each for each in dict.fromkeys(loaded) if each and each not in found]
        return found

    @property
    def is_whole(self) -> bool:
        """Whether every module that the script may import has been read."""
        return bool(self.modules) and all(self._modules.values())

    def _parse(self, path: str, must_parse: bool) -> Module | None:
        has_room = self._bytes_left >= 0 and len(self._modules) < _MAX_MODULES
        source = self._job.upload.read(path, self._bytes_left + 1) if has_room else None
        if source is None or len(source) > self._bytes_left:
            self._report.unchecked.append(f"{path}, which is unreadable or beyond the limit on code.")
            return None
        self._bytes_left -= len(source)
        python = self._job.python
        version = python.version if python else _OUR_PYTHON
        minor_version = min(version, _OUR_PYTHON)[1]  # Our parser knows no syntax newer than its own.
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(source, path, feature_version=minor_version)
                compile(tree, path, "exec", dont_inherit=True)  # Finds a stray `return`, and the like.
            return Module(path, source, tree)
        except (SyntaxError, ValueError) as error:
            if must_parse and self._job_would_refuse(source, error):
                self._report.findings.append(_syntax_error(path, error, version))
            elif must_parse:
                self._report.unchecked.append(f"{path}, which trainshed's own Python cannot parse: {error}.")
        except (RecursionError, MemoryError):
            self._report.unchecked.append(f"{path}, which is nested too deeply.")
        return None

    def _job_would_refuse(self, source: bytes, error: SyntaxError | ValueError) -> bool:
        """Return whether the job's Python rejects the file too. A newer one may know more syntax."""
        if python := self._job.python:
            return python.version == _OUR_PYTHON or python.refuses(source)
        # There is no interpreter to ask, so go by the version that the job's image is expected to have.
        is_no_newer = bool(self._job.image_python) and self._job.image_python <= _OUR_PYTHON
        return is_no_newer or isinstance(error, IndentationError) or bool(_NEVER_VALID.search(str(error)))


def imported_names(node: Import) -> list[str]:
    """Return the modules that an import may load. For `from a import b`, that is a.b."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    start = "." * node.level + (f"{node.module}." if node.module else "")
    return [start + alias.name for alias in node.names]


def _split_name(name: str) -> tuple[str, list[str]]:
    """Split "..a.b" into ".." and ["a", "b"]."""
    bare = name.lstrip(".")
    return name.removesuffix(bare), bare.split(".")


def text_of(node: ast.AST) -> str | None:
    """Return the value of a string literal, or None for any other node."""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _syntax_error(path: str, error: SyntaxError | ValueError, version: tuple[int, ...]) -> Finding:
    problem = str(getattr(error, "msg", error)).rstrip(".")
    summary = f"Python {version[0]}.{version[1]} cannot read this file: {problem}."
    fix = "Save it as UTF-8." if "null bytes" in problem or "utf-8" in problem.lower() else "Fix the syntax."
    return Finding("syntax", summary, fix, path, getattr(error, "lineno", None) or None)
