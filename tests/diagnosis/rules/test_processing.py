from trainshed.diagnosis.rules.loading import packaged_rules
from trainshed.diagnosis.rules.processing import FIXES


def test_each_fix_is_for_a_rule_that_exists():
    assert FIXES.keys() <= {rule.name for rule in packaged_rules()}
