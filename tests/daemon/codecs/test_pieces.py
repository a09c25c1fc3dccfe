"""A piece of a decoded batch is what decoding its records alone gives."""

from dataclasses import fields

import numpy as np
import pytest

from tests.support.wire import codec_for, records_of
from tsmend.readings import AS_NUMBER
from tsmend_daemon.codecs.pieces import join, split

WIDE = [
    *records_of({"sensor": 7, "time": 0, "a": 1}, b"{torn", None, {"sensor": "s", "time": 60, "a": 2, "a_truth": 3}),
    *records_of({"sensor": "s", "time": 120, "b": True}, key=None),
    *records_of({"sensor": "s", "time": "never", "a": 1}, {"sensor": "s", "time": 180, "c": 4}),
]
LONG = records_of(*({"time": 0, "channel": name, "value": 1} for name in ("a", "new", "b")))
LINES = records_of(b"m,s=1 a=1 1\nm,s=2 a=2 2", b"m,s=1 other=1 3", b"m,s=1 a= 4", b"m,s=1 a=1 5\n\nm,s=1 b=2 6")


def plain(decoded):
    """A column that is left out says the same as one that holds only its default."""
    readings, shape = decoded.readings, decoded.readings.values.shape
    found = {field.name: getattr(each, field.name) for each in (decoded, readings) for field in fields(each)}
    defaults = {"truths": np.full(shape, np.nan), "spellings": np.full(shape, AS_NUMBER)}
    defaults |= {"fillable": [True] * shape[0], "labels": [None] * shape[0]}
    return found | {name: value for name, value in defaults.items() if found[name] is None} | {"readings": None}


@pytest.mark.parametrize(
    ("codec", "records"),
    [(codec_for(), WIDE), (codec_for({"channel_field": "channel"}), LONG), (codec_for(format="influx"), LINES)],
    ids=["wide", "long", "lines"],
)
def test_every_cut_and_every_join(codec, records):
    whole = codec.decode(records, 2)
    assert len(whole.readings) >= 3
    for count in range(len(records) + 1):
        apart = codec.decode(records[:count], 2), codec.decode(records[count:], 2)
        np.testing.assert_equal(list(map(plain, split(whole, count))), list(map(plain, apart)))
        np.testing.assert_equal(plain(join(*apart)), plain(whole))
