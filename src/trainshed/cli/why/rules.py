"""Reads the user's own rules of diagnosis, for `trainshed why`.

A rule pairs a pattern in a log with a cause and a fix. The user's are tried before the built-in ones.
"""

import os
from pathlib import Path

from trainshed.diagnosis.rules.loading import BadRules, Rule, parse_rules
from trainshed.system.home import Home

_LARGEST_RULES_BYTES = 1 << 20


def users_rules(named: Path | None) -> list[Rule]:
    """Return the rules in the file that --rules names, and then those in the home."""
    rules = _rules_in(named) if named else []
    in_home = Home.locate().rules
    if os.path.exists(in_home):
        rules = [*rules, *_rules_in(in_home)]
    return rules


def _rules_in(path: Path) -> list[Rule]:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_RULES_BYTES + 1)
        if len(data) > _LARGEST_RULES_BYTES:
            raise BadRules("The file is over 1 MiB.", "Is it the log, and not the rules?")
        return parse_rules(data.decode())
    except OSError as error:
        raise BadRules(f"Cannot read the rules in {path}: {error.strerror}.", "Check the path.") from None
    except UnicodeDecodeError:
        raise BadRules(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except BadRules as error:
        raise BadRules(f"{path}: {error.message}", error.hint) from None
