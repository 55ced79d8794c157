"""Nothing released goes: today's lists cover those of each release.

Each folder in released/ has a release's surface.txt and json_shapes.txt. No command writes to them, so writing
today's lists anew cannot hide a removal. The tests beside this one hold today's lists to the code.
"""

import ast
from pathlib import Path

import pytest

TODAY = Path(__file__).parent
# Keys that went on purpose, with all below them. Each needs a row under "Upgrading" in CHANGELOG.md.
REMOVED_KEYS = (
    "train (dry run): .plans[].artifacts",
    "train (dry run): .plans[].channels",
    "train (dry run): .plans[].compress_output",
    "train (dry run): .plans[].config_files",
)
each_release = pytest.mark.parametrize(
    "release", sorted((TODAY / "released").iterdir()), ids=lambda folder: folder.name
)


def covers(today, released):
    """Return whether a line of today's surface allows all that a released line did."""
    if today == released:
        return True
    if released.startswith("python "):
        return covers_python(today, released)
    return covers_words(today.split(), released.split())


def covers_words(today, released):
    """A word may gain choices, and a command may gain optional arguments at its end."""
    if len(today) < len(released) or not all(word.startswith("[") for word in today[len(released) :]):
        return False
    return all(choices(old) <= choices(new) for old, new in zip(released, today, strict=False))


def choices(word):
    return set(word.strip("{}").split("|"))


def covers_python(today, released):
    """A signature may gain parameters that have defaults, after the positional ones that it had."""
    if "(" not in released or today.partition("(")[0] != released.partition("(")[0]:
        return False
    if today.rpartition(")")[2] != released.rpartition(")")[2]:  # A class's bases.
        return False
    old_order, old_defaults = parameters(released)
    new_order, new_defaults = parameters(today)
    added = new_defaults.keys() - old_defaults.keys()
    return (
        new_order[: len(old_order)] == old_order
        and old_defaults.items() <= new_defaults.items()
        and all(new_defaults[name] is not None for name in added)
    )


def parameters(line):
    """Return the positional parameters' names, and each parameter's default as text, or None if it has none."""
    signature = line[line.index("(") : line.rindex(")") + 1]
    found = ast.parse(f"def function{signature}: pass").body[0].args
    positional = [each.arg for each in (*found.posonlyargs, *found.args)]
    required = [None] * (len(positional) - len(found.defaults))
    names = [*positional, *(each.arg for each in found.kwonlyargs)]
    defaults = {}
    for name, default in zip(names, [*required, *found.defaults, *found.kw_defaults], strict=True):
        defaults[name] = ast.unparse(default) if default else None
    if found.vararg:
        defaults["*"] = "()"
    if found.kwarg:
        defaults["**"] = "{}"
    return positional, defaults


@each_release
def test_the_released_surface_is_still_there(release):
    today = (TODAY / "surface.txt").read_text().splitlines()
    changed = set((release / "surface.txt").read_text().splitlines()) - set(today)
    assert [old for old in sorted(changed) if not any(covers(new, old) for new in today)] == []


@each_release
def test_the_released_json_shapes_are_still_there(release):
    today = set((TODAY / "json_shapes.txt").read_text().splitlines())
    # A key that was null may have gained a value.
    today |= {f"{line.rpartition(' ')[0]} null" for line in today}
    gone = set((release / "json_shapes.txt").read_text().splitlines()) - today
    assert sorted(line for line in gone if not line.startswith(REMOVED_KEYS)) == []


@pytest.mark.parametrize(
    ("released", "today", "is_covered"),
    [
        ("python f(a, *, b=1)", "python f(a, c=2, *, d=3, b=1)", True),
        ("python f(a, *, b=1)", "python f(a)", False),
        ("python f(a, *, b=1)", "python f(a, *, b=2)", False),
        ("python f(a, *, b=1)", "python f(a, *, b=1, c)", False),
        ("python f(a=1, b=1)", "python f(b=1, a=1)", False),
        ("python f(a, **more)", "python f(a)", False),
        ("python f(a)", "python g(a)", False),
        ("python Failed(a): Error", "python Failed(a): Exception", False),
        ("trainshed ls --kind a|b", "trainshed ls --kind a|b|c", True),
        ("trainshed ls --kind a|b", "trainshed ls --kind a", False),
        ("trainshed get JOB", "trainshed get JOB [DIR]", True),
        ("trainshed get JOB", "trainshed get JOB DIR", False),
        ("trainshed get --force", "trainshed get", False),
    ],
)
def test_a_line_may_grow_but_not_shrink(released, today, is_covered):
    assert covers(today, released) == is_covered
