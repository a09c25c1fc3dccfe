"""A short run of the failures in tests/support/chaos.py."""

from tests.support.chaos import PARTITIONS, Chaos
from tests.support.models import small_model_path
from tests.support.streams import GUSTS, Stream, Verdict


def test_the_output_is_that_of_an_undisturbed_run(stoppable, tmp_path, peered_model):
    plan = {"kill": 2, "join": 1, "leave": 1, "freeze": 1, "restart_broker": 1, "wipe": 1}
    stream = Stream.mixed(12, 6000, PARTITIONS, gusts=GUSTS)
    assert Chaos(stoppable, tmp_path, peered_model).run(stream, plan, print) == Verdict()


def test_with_peers_on_other_partitions_it_is_as_accurate(stoppable, tmp_path, peered_model):
    chaos = Chaos(stoppable, tmp_path, peered_model, daemons=1, peers="all")
    assert chaos.run(Stream.mixed(12, 1500, PARTITIONS, gusts=GUSTS), {"kill": 1, "wipe": 1}, print) == Verdict()


def test_the_same_check_fails_without_transactions(stoppable, tmp_path):
    settings = {"delivery": "at-least-once", "session_timeout": 8}
    chaos = Chaos(stoppable, tmp_path, small_model_path(), daemons=1, **settings)
    verdict = chaos.run(Stream.mixed(16, 1000, PARTITIONS), {"kill_before_commit": 1})
    assert verdict.lost == 0
    assert verdict.duplicated
