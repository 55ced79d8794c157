"""Finds what Python source imports, without parsing it, since it may be written for another version."""

import codecs
import re

_IMPORT = re.compile(
    rb"(?:^|[\r\n:;])[ \t]*"  # Where a statement can begin.
    rb"(?:from[ \t]+(\w[\w.]*)[ \t]+(?:import\b|\\)"  # `from a.b import`, or `from a.b \` on a continued line.
    rb"|import[ \t]+([\w.,\t ]+))"  # `import a.b as c, d`
)
# The top-level name of each item in such a list: a and d in `a.b as c, d`.
_FIRST_NAME = re.compile(rb"(?:^|,)[ \t]*([A-Za-z_]\w{0,99})")


def imported_modules(source: bytes) -> list[str]:
    """Return each top-level module once, in order. An import statement inside a string counts too."""
    statements = _IMPORT.findall(source.removeprefix(codecs.BOM_UTF8))
    names = (name for package, listed in statements for name in _FIRST_NAME.findall(package or listed))
    return [name.decode() for name in dict.fromkeys(names)]
