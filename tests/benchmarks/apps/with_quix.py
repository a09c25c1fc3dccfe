"""Keeps each key's last 12 values and forwards the bytes, at least once.

Given a model, it also runs tsmend's generator on each flagged message. It builds none of the generator's other inputs,
and neither detects nor revises, so it does less than a real app would.
"""

import site
import sys

import orjson
from quixstreams import Application

brokers, source, sink, *model = sys.argv[1:]


def load_generator(path, tsmend_packages):
    site.addsitedir(tsmend_packages)
    import torch

    from tsmend.features.table import Window, generator_width
    from tsmend.model import Model
    from tsmend.windows.rings import RECENT

    torch.set_num_threads(1)
    generator = Model.load(path).networks.generator
    rows, carry = torch.ones(1, generator_width(generator.sizes.siblings)), torch.zeros(1, generator.carry)
    first, window = torch.zeros(1, dtype=torch.int64), torch.zeros(1, RECENT, len(Window))

    @torch.inference_mode()
    def repair(values):
        recent = torch.tensor(values[-RECENT:])
        window[0, : len(recent), 0] = recent - recent[-1]
        return values[-1] + generator(rows, first, [1], carry, first, window)[0].value.item()

    return repair


def remember(value, state):
    reading, values = orjson.loads(value), state.get("values", [])
    if repair and values and b"_flag" in value:
        reading["a"] = repair(values)
        value = orjson.dumps(reading)
    state.set("values", [*values[-11:], reading["a"]])
    return value


repair = load_generator(*model) if model else None
app = Application(
    brokers, consumer_group=sink, auto_offset_reset="earliest", producer_extra_config={"compression.type": "zstd"}
)
frame = app.dataframe(app.topic(source, value_deserializer="bytes")).apply(remember, stateful=True)
frame.to_topic(app.topic(sink, value_serializer="bytes"))
app.run()
