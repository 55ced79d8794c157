from trainshed.diagnosis.answer.processing import FIXES
from trainshed.diagnosis.rules.loading import packaged_rules


def test_each_fix_is_for_a_rule_that_exists():
    assert FIXES.keys() <= {rule.name for rule in packaged_rules()}
