import re
from pathlib import Path
from typing import get_args

import msgspec
import pytest

from trainshed.diagnosis.reader import diagnose
from trainshed.diagnosis.rules import matching
from trainshed.diagnosis.rules.loading import BadRules, packaged_rules, parse_rules, serving_rules
from trainshed.model.diagnosis import Facts, Platform
from trainshed.model.resources import Kind

EXAMPLES = msgspec.toml.decode(Path(__file__).with_name("rule_examples.toml").read_bytes())
SAGEMAKERS_WORDS = re.compile(r"source_dir|\bchannel\b|hyperparameter|instance type|volume_size|aws logs")
# Only a SageMaker job prints what these rules look for.
ABOUT_SAGEMAKER = {
    "no-capacity",
    "waiting-for-capacity",
    "quota",
    "invalid-field",
    "nested-module",
    "aws-only-module",
    "bad-hyperparameter",
    "no-such-channel",
    "missing-input",
    "empty-channel",
    "algorithm-refusal",
}
OWN_RULE = """
[[rule]]
name = "licence"
match = 'licence server (?P<host>\\S+) refused'
kind = "network"
summary = "{host} has no licence free."
retry_helps = true
"""


def log_of(example):
    if isinstance(example, str):
        return example
    path, _, function = example[0].partition(":")
    return (
        'Traceback (most recent call last):\n  File "fit.py", line 1, in <module>\n    main()\n'
        f'  File "{path}", line 9, in {function or "run"}\n    work()\n{example[1]}\n'
    )


def test_rules_and_examples_have_the_same_names():
    assert sorted(rule.name for rule in packaged_rules() + serving_rules()) == sorted(EXAMPLES)


@pytest.mark.parametrize("rule", packaged_rules() + serving_rules(), ids=lambda rule: rule.name)
def test_rule(rule):
    log = log_of(EXAMPLES[rule.name])
    for pattern in rule.patterns:
        assert set(re.findall(r"\{(\w+)\}", rule.summary)) <= set(re.compile(pattern).groupindex)
    if rule.role in ("noise", "wrapper", "ending"):
        assert matching.Matcher(()).in_line(log)[0].rule is rule
        assert diagnose(f"{log}\nthe end").verdict == (
            "no_failure" if rule.role == "noise" else "cause_absent"
        )
    else:
        kind = Kind.REPLICA if rule in serving_rules() else Kind.TRAINING
        for platform in get_args(Platform):
            found = diagnose(log, facts=Facts(kind=kind, failed=True, platform=platform))
            assert (found.rule, found.kind, found.retry_helps) == (rule.name, rule.kind, rule.retry_helps)
            assert found.evidence
            assert found.fix
            assert not re.search(r"\{\w+[}:]", found.fix + found.missing)
            assert not (found.sure and rule.missing)
            if platform in ("slurm", "kubernetes", "plain") and rule.name not in ABOUT_SAGEMAKER:
                assert kind is Kind.REPLICA or not SAGEMAKERS_WORDS.search(found.fix)


def test_a_training_log_gets_no_advice_on_requests():
    found = diagnose(log_of(EXAMPLES["feature-count"]), facts=Facts(failed=True))
    assert (found.kind, found.rule) == ("model_code", None)


@pytest.mark.parametrize(
    ("pattern", "literal"),
    [("a|long", ""), ("colou?r", "colo"), (r"x(?:a|b)\.long\d", ".long"), ("(?i)word", ""), ("ab{0,2}", "a")],
)
def test_the_text_that_a_pattern_needs(pattern, literal):
    assert matching.required_literal(pattern) == literal


def test_a_users_rule_comes_before_the_packaged_ones():
    found = diagnose("licence server lic-1 refused\nKilled\n", rules=parse_rules(OWN_RULE))
    assert (found.rule, found.summary, found.retry_helps) == ("licence", "lic-1 has no licence free.", True)


def test_a_users_rule_is_found_in_the_middle_of_a_large_log():
    filler = "reading a shard\n" * 100_000
    found = diagnose(f"{filler}licence server lic-1 refused\n{filler}", rules=parse_rules(OWN_RULE))
    assert found.evidence[0].line == 100_001


def test_a_user_can_call_a_line_noise():
    rules = parse_rules("[[rule]]\nname = 'probe'\nrole = 'noise'\nmatch = '^probe: '")
    assert diagnose("probe: CUDA out of memory").verdict == "cause"
    assert diagnose("probe: CUDA out of memory", rules=rules).verdict == "no_failure"


def test_a_rule_that_never_ends_is_skipped_and_named(monkeypatch):
    monkeypatch.setattr(matching, "_USER_RULE_BUDGET_S", 0.05)
    rules = parse_rules("[[rule]]\nname = 'slow'\nsummary = 's'\nmatch = '(a|aa)+$'")
    found = diagnose("a" * 200 + "!\nKilled\n", rules=rules)
    assert found.kind == "host_oom"
    assert "skipped: slow" in found.fix


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[[rule]", "not valid TOML"),
        ("[[rules]]\nname = 'a'", "found 'rules'"),
        ("[[rule]]\nname = 'a'\nsummary = 's'", "missing required field `match`"),
        ("[[rule]]\nname = 'a'\nmatch = 'x'\nyields_to = ['hang']", "never yield"),
        ("[[rule]]\nname = 'a'\nmatch = 'x'", "has no summary"),
        ("[[rule]]\nname = 'a'\nsummary = 's'\nmatch = 'x'\nfixes = 'y'", "unknown field `fixes`"),
        ("[[rule]]\nname = 'a'\nsummary = 's'\nmatch = '('", "not a regular expression"),
        ("[[rule]]\nname = 'a'\nsummary = 's'\nmatch = 'x*'", "matches every line"),
        ("[[rule]]\nname = 'a'\nsummary = 's'\nmatch = '(x{9999}){9999}'", "too large"),
    ],
)
def test_bad_rules_name_their_fault(text, complaint):
    with pytest.raises(BadRules, match=complaint):
        parse_rules(text)
