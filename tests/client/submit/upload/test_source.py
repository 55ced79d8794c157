import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.client.submit.upload.source import Source


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def git(folder, *words):
    environment = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "XDG_CONFIG_HOME": os.devnull}
    return subprocess.check_output(["git", *words], cwd=folder, env=environment, text=True)


def gathered(folder, **choices):
    source = Source()
    source.add_folder(folder, **choices)
    return source


def files_of(source):
    return {name for name, path in source.entries.items() if path.is_file()}


def test_ignore_files_above_inside_and_below_the_folder_all_apply(tmp_path):
    git(tmp_path, "init", "-q")
    write(tmp_path, {".gitignore": "*.log\n/src/data/\n", ".git/info/exclude": "mine.py\n"})
    write(tmp_path / "src", {".gitignore": "*.tmp\n", "lib/.gitignore": "!keep.log\n"})
    write(
        tmp_path / "src",
        dict.fromkeys(["a.py", "a.log", "mine.py", "data/x", "lib/keep.log", "lib/b.tmp"], ""),
    )

    source = gathered(tmp_path / "src")

    assert files_of(source) == {".gitignore", "a.py", "lib/.gitignore", "lib/keep.log"}
    assert source.omissions() == [
        "Left out of the source upload (ignored by .gitignore): a.log, data/, lib/b.tmp, mine.py."
    ]
    assert "data/x" in files_of(gathered(tmp_path / "src", use_gitignore=False))


def test_tracked_files_are_never_ignored(tmp_path):
    git(tmp_path, "init", "-q")
    write(tmp_path, {".gitignore": "conf/\n", "conf/kept.json": "", "conf/local.json": ""})
    git(tmp_path, "add", "-f", "conf/kept.json")

    assert files_of(gathered(tmp_path)) == {".gitignore", "conf/kept.json"}


def test_a_folder_that_its_repository_ignores_is_still_uploaded_when_chosen(tmp_path):
    git(tmp_path, "init", "-q")
    write(tmp_path, {".gitignore": "*\n", "build/job/train.py": ""})

    assert files_of(gathered(tmp_path / "build" / "job")) == {"train.py"}


def test_a_malformed_pattern_spoils_no_other(tmp_path):
    write(tmp_path, {".gitignore": "\ufeff*.log\r\nbad\\\n!\n[z-a]\n", "a.log": "", "a.py": ""})

    assert files_of(gathered(tmp_path)) == {".gitignore", "a.py"}


def test_links_are_followed_and_what_cannot_travel_is_named(tmp_path):
    write(tmp_path, {"common/util.py": "", "src/env/pyvenv.cfg": "", "src/__pycache__/a.pyc": ""})
    folder = tmp_path / "src"
    (folder / "common").symlink_to("../common")
    (folder / "loop").symlink_to("..")
    (folder / "broken").symlink_to("nowhere")
    os.mkfifo(folder / "pipe")

    source = gathered(folder)

    assert files_of(source) == {"common/util.py"}
    assert dict(source.left_out) == {
        "broken": "a broken link",
        "env/": "a Python environment",
        "loop/": "a link to a folder that contains it",
        "pipe": "not a regular file",
    }


def test_files_of_secrets_stay_behind_unless_they_are_named(tmp_path):
    write(tmp_path, dict.fromkeys([".env", "sub/.env.local", ".envrc", ".env.example", ".environment"], ""))

    source = gathered(tmp_path, use_gitignore=False)
    source.add_file(".envrc", tmp_path / ".envrc")

    assert files_of(source) == {".env.example", ".environment", ".envrc"}
    assert source.omissions() == [
        "Left out of the source upload (it may hold secrets): .env, sub/.env.local."
    ]


TREE = ["a.py", "b.log", "d/a.py", "d/b.log", "d/e/a.py", "d/e/c", "e/b.log", "e/d/c"]
PATTERNS = ["*.log", "a.py", "/a.py", "d", "d/", "/e/", "e/", "d/*", "d/**", "**/c", "d/e", "*", "*/", "c/"]
PATTERNS += ["/d/e/", "d/e/c", "a.py ", " a.py", "#c", "/", "./a.py", "d//e"]
PATTERNS += ["d/**/a.py", "**/e/**", "*/b.log", "[^a].*", "[a-b].p?", r"\a.py", r"\*", "**", "/*/", "d/**/"]
RULES = st.lists(
    st.tuples(st.sampled_from(["", "", "!"]), st.sampled_from(PATTERNS)).map("".join), max_size=4
)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    git(root, "init", "-q")
    write(root, dict.fromkeys(TREE, ""))
    return root


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(outer=RULES, inner=RULES)
def test_the_same_files_are_chosen_as_by_git(repository, outer, inner):
    write(repository, {".gitignore": "\n".join(outer), "d/.gitignore": "\n".join(inner)})

    by_git = git(repository, "ls-files", "--others", "--exclude-standard").split()

    assert files_of(gathered(repository)) == set(by_git)
