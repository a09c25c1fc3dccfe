"""The chaos run's check says what the restore promise does, and no less."""

from tests.support.restores import Restore, from_log
from tests.support.streams import START, Verdict, compare, reading

TRUTH = {(b"s", START): [20.0, 50.0, 100.0]}


def verdict(rebuilt, **fields):
    repair = {"a": {"raw": 60, "reason": "flagged", "method": "generator", "low": 19, "high": 25}}
    ours, theirs = (reading("s", 0, **{"a": 23.0, "repair": repair} | changes) for changes in (fields, {}))
    return compare({"": [ours]}, {"": [theirs]}, lambda record: rebuilt, TRUTH)


def test_only_a_restore_from_the_log_may_change_a_value_and_then_not_the_mean_error():
    assert verdict(False, a=23.04) == verdict(True, a=23.08) == verdict(True, a=17.0) == Verdict()
    assert verdict(False, a=23.08) == verdict(True, b=50.01) == Verdict(different=1)
    assert verdict(True, a=23.1) == Verdict(inaccurate=1)
    assert verdict(True, a=None).different == 1


def test_a_snapshot_counts_as_from_the_log_only_if_its_state_was():
    first = [Restore(0, 0, 0, 0, "log"), Restore(3, 0, 6, 4, "snapshot")]
    second = [Restore(1, 0, 2, 2, "log")]
    third = [Restore(2, 0, 4, 3, "log"), Restore(4, 0, 8, 2, "snapshot")]
    inputs = [reading("s", slot)._replace(timestamp=slot) for slot in range(10)]
    rebuilt = from_log([first, second, third], inputs)
    assert [record.timestamp for record in inputs if rebuilt(record)] == [4, 5, 8, 9]


def test_after_a_restore_from_the_log_only_a_fill_s_revision_may_be_missing_and_none_may_come_twice():
    def revision(slot, reason):
        return reading("s", slot, repair={"a": {"raw": None, "reason": reason}})

    def verdict_of(ours, theirs, rebuilt=True):
        return compare({".revised": ours}, {".revised": theirs}, lambda record: rebuilt, {})

    flagged, fills = [revision(slot, "flagged") for slot in range(200)], [revision(200 + n, "gap") for n in range(3)]
    assert verdict_of(flagged[::-1] + fills[:1], flagged) == Verdict()
    assert verdict_of(flagged + fills[:1], flagged, rebuilt=False) == Verdict(duplicated=1)
    assert verdict_of(flagged[1:], flagged) == Verdict(lost=1)
    assert verdict_of(flagged + fills[:1] * 2, flagged + fills[:1]) == Verdict(duplicated=1)
    assert verdict_of(flagged, flagged + fills) == Verdict(lost=3)
