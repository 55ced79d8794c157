"""Takes terminal escapes and other controls out of text that came from jobs and users."""

import re

ESCAPE_SEQUENCE = (
    # A control sequence, such as a colour or a move of the cursor.
    r"(?:\x1b\[|\x9b)"  # Its start, which is ESC [ or the single character for that.
    r"[0-?]{0,64}[ -/]{0,4}[@-~]"  # Its parameters, any modifiers, and a final character, as in `1;31m`.
    # A command with a text and an end mark, such as a window's title or a link. First its start...
    r"|(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])"
    # ...then its text, which stays within a line, so that a stray start cannot hide the rest...
    r"[^\x07\x1b\x90\x98\x9c-\x9f\n]{0,4096}"
    r"(?:\x07|\x1b\\|\x9c)"  # ...and then its end mark: the bell, ESC \, or the single character for that.
    r"|\x1b[ -/]{0,4}[0-~]"  # Any other, short escape.
)
# Any control character but tab and line feed. It includes the marks that reverse the direction of text (U+202A to
# U+202E, and U+2066 to U+2069), and halves of UTF-16 pairs (U+D800 to U+DFFF).
CONTROL_CHARACTER = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_EITHER = re.compile(f"{ESCAPE_SEQUENCE}|{CONTROL_CHARACTER}")


def plain(text: str) -> str:
    """Return the text without escape sequences, and without any control character but tabs and line feeds."""
    return _EITHER.sub("", text)
