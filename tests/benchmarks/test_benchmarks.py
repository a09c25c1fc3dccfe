import json

import numpy as np
import pytest

from tests.benchmarks.__main__ import main
from tests.benchmarks.bench import Bench
from tests.benchmarks.loads import Load, faults, stream_of
from tests.benchmarks.subjects import PASS_THROUGH, Subject
from tests.support.formats import FORMATS
from tests.support.serving import read


def test_the_standard_load_flags_one_message_in_twenty_in_runs_of_mixed_length():
    flagged = (faults(1000, 1000, 3, Load.flagged) >= 0).reshape(1000, 1000).T.ravel()
    edges = np.flatnonzero(np.diff(flagged, prepend=False, append=False))
    lengths = edges[1::2] - edges[::2]
    assert flagged.mean() == pytest.approx(0.05, abs=0.003)
    assert (lengths.min(), lengths.max()) == (1, 96)


def test_the_pass_through_forwards_everything(kafka):
    stream = stream_of(Load(sensors=20, warm=0, slots=20, partitions=2))
    with Bench(1) as bench:
        bench.kafka = kafka
        with Subject(bench, PASS_THROUGH, None, 2) as subject:
            subject.drain(stream.measured)
    values = [record.value for record in read(kafka.address, subject.output)]
    assert values == [message.value for number in range(2) for message in stream.measured[number]]
    assert list(json.loads(values[0]))[:5] == ["sensor", "time", "a", "b", "c"]


def test_a_table_is_markdown(capsys):
    main(["formats", "--size", "0.01"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert [row[0] for row in rows[2:]] == [f"| {form.name}" for form in FORMATS]
    assert all(float(row[2]) > 0 for row in rows[2:])
