"""Splits a flattened text, which is one whose line breaks have become spaces. `lines.py` uses it.

Pasting a log often flattens it. The breaks cannot be seen any more, so the text is split before words that are known
to open a line, and after words that are known to close one. For example, "epoch 1 done Traceback (most recent call
last):" is split before "Traceback".
"""

import itertools
import re

STAMP = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d"  # `2024-05-01 12:00:00`
# pip fetches a package: `Downloading numpy-1.26.4.tar.gz`
PIP_DOWNLOAD = r"(?:Downloading|Using cached) \S+\.(?:whl|tar\.gz)"

# Words that open a line, wherever they are found.
# `(?<= )` asks for the space that a line break has become.
_OPENING = re.compile(
    # For speed, this lookahead lists every character with which an alternative starts. Keep it complete.
    r"(?=[TFDCERWIKMuSt\d\[-])(?:"
    # "Original Traceback" is one heading, which PyTorch's DataLoader prints.
    r"(?<!Original )Traceback \(most recent call last\)"
    r"|File \"[^\"]{1,300}\", line \d"  # A traceback's frame: `File "train.py", line 3`
    # A notebook's frames and failing line: ` File /a/b.py:3, in f`, ` Cell In[2], line 3`, ` ----> 3 f()`
    r"|(?<= )(?:File \S{1,300}:\d+, in |Cell In ?\[\d+\], line|-+> \d+ )"
    r"|During handling of the above exception|The above exception was the direct cause"
    # The parts of SageMaker's report of a failure: ` ExitCode 1` or ` Reason: AlgorithmError`
    r"|(?<= )(?:ErrorMessage \"|Command \"/|ExitCode -?\d|ExtraInfo \"|Reason: (?=[A-Z]\w+Error|Client))"
    # A log level: `done ERROR: bad`. It opens no line after a label or a time, as in `[main] ERROR:` or `12:00 INFO:`.
    r"|(?<=\S )(?<!: )(?<!\d )(?<!\] )(?:ERROR|WARNING|INFO)[:!]"
    # Well-known messages of argparse, Docker, pip, the SDK, the training toolkit, mpirun, C++ and R.
    r"|(?<= )(?:usage: |Error response from daemon|Invoking script with|Successfully installed )"
    r"|(?<= )(?:Failed to delete: |Exception during training: |SM_[A-Z0-9_]+=)"
    r"|(?<= )(?:MPI_ABORT was|terminate called |Execution halted)"
    # Google's glog, the built-in algorithms and R: ` E0501 12:00`, ` [05/01/2024 12:00`, ` Error in f(x) : `
    r"|(?<= )(?:\[?[IWE]\d{4} \d\d:|\[\d\d/\d\d/\d{4} |Error in \S+ : )"
    # pip's download, or a shell's "Killed" before the end or a date. In `1234 Killed` or `sh: Killed`, no line opens.
    rf"|(?<= )(?:{PIP_DOWNLOAD}|(?<![:\d] )Killed(?=$| \d{{4}}-))"
    # A time: `...2024-05-01 12:00:00`. It opens no line inside a sentence, as after "started at " or "start: ".
    rf"|(?<=[ .\]])(?<!: )(?<!at )(?<!AT ){STAMP}"
    # SageMaker's own line, glued to an unfinished one: `50%2024-05-01 12:00:00,123 sagemaker-training-toolkit`
    rf"|(?<=\S){STAMP},\d{{3}} sagemaker"
    r")"
)
# Words that close a line. The next line may follow them even without a space.
_CLOSING = re.compile(
    # The SDK's lines on a job's status: `Training - Training in progress...`
    r"Training in progress\.*|Uploading generated training model\.*"
    r"|Downloading (?:input data|the training image)\.*"
    r'|Command "[^"]{1,3000}"'  # A part of SageMaker's report of a failure.
    r"|(?:algo-[\w-]{1,30}|sagemaker-local) exited with code \d+"  # Docker Compose, in the SDK's local mode.
)


def split_flattened(text: str) -> list[str]:
    """Return the text in pieces that each seem to be one line. No character is lost, not even a space."""
    starts = {0, len(text), *(match.start() for match in _OPENING.finditer(text))}
    # These quick tests spare most texts the search. "ing - " is from a status, such as `Training - `.
    may_have_closing_words = "ing - " in text or 'Command "' in text or "exited with" in text
    if may_have_closing_words:
        starts.update(match.end() for match in _CLOSING.finditer(text))
    return [text[start:end] for start, end in itertools.pairwise(sorted(starts))]
