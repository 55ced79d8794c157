import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainshed.agent.environments.requirements.parser import read_requirements
from trainshed.model.jobs.ending import EndingKind
from trainshed.model.jobs.errors import AttemptFailed


def read(folder, content, variables=None):
    (folder / "requirements.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_requirements(folder / "requirements.txt", variables or {})


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_every_way_of_saving_gives_the_same_lines(tmp_path, encoding, newline):
    text = "one==1  # café\n\n# note \\\ntwo \\\n>=2\n".replace("\n", newline)

    assert read(tmp_path, text.encode(encoding)).lines == ["one==1", "two >=2"]


def test_a_declared_encoding_and_variables_are_honoured(tmp_path):
    content = "# -*- coding: latin-1 -*-\none==${PIN} # café\n".encode("latin-1")

    assert read(tmp_path, content, {"PIN": "3"}).packages == ["one==3"]


@pytest.mark.parametrize("form", ["-r {}", "-r{}", "--requirement={}", "--requirem {}", "-r /opt/ml/code/{}"])
def test_includes_are_followed_from_their_own_folder(tmp_path, form):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/a.txt").write_text("one\n-c b.txt\n")
    (tmp_path / "more/b.txt").write_text("one<2\n")

    wanted = read(tmp_path, form.format("more/a.txt"))

    assert (wanted.packages, wanted.lines[-1], wanted.reusable) == (["one"], "constraint: one<2", True)


@pytest.mark.parametrize(
    ("line", "reusable"),
    [
        ("one[extra]>=1; python_version > '3'", True),
        ("one==1 --hash=sha256:00", True),
        ("--extra-index-url https://example.test/simple", True),
        ("one @ https://example.test/one-1.0-py3-none-any.whl", True),
        (f"one @ git+https://example.test/one@{'a' * 40}", True),
        (f"git+https://example.test/one@{'a' * 40}#egg=one", True),
        ("git+https://example.test/one@main", False),
        ("one@git+ssh://git@example.test/one", False),
        ("https://example.test/one/archive/main.zip", False),
        ("-r https://example.test/more.txt", False),
        ("-e .", False),
        (".[dev]", False),
        ("libs/one", False),
        ("one-1.0-py3-none-any.whl", False),
        ("one @ file:///somewhere/one", False),
        ("--find-links wheels", False),
    ],
)
def test_only_lines_that_always_mean_the_same_are_reusable(tmp_path, line, reusable):
    assert read(tmp_path, line).reusable == reusable


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"-r requirements.txt", "includes itself"),
        (b"-r base.txt", "base.txt is not in the job's code"),
        (b"one\n# caf\xe9", r"not utf-8 text \(line 2\)"),
        ("one".encode("utf-16-le"), "UTF-16 with no byte order mark"),
        (b"# coding: nonsense\n", "unknown encoding"),
        (b"-f 'open", "cannot split"),
    ],
)
def test_a_file_that_pip_cannot_read_fails_the_install(tmp_path, content, complaint):
    with pytest.raises(AttemptFailed, match=complaint) as failure:
        read(tmp_path, content)

    assert failure.value.kind is EndingKind.INSTALL_FAILED


PIECES = [
    "-r",
    "-e",
    "-f ",
    "--",
    "=",
    " ",
    "\n",
    "\\",
    "#",
    "'",
    "@",
    "git+",
    "one",
    ".",
    "/",
    "[",
    ";",
    "${A}",
]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.one_of(st.binary(), st.lists(st.sampled_from(PIECES)).map("".join)))
def test_any_content_is_read_or_refused_in_words(tmp_path_factory, content):
    try:
        lines = read(tmp_path_factory.getbasetemp(), content).lines
    except AttemptFailed as error:
        lines = [error.message]

    assert all(line and not line.startswith("#") for line in lines)
