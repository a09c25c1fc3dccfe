"""What it costs to find the fields, on healthy messages of a known shape, with no broker."""

import gc
import time

from tests.benchmarks.formats import BATCH, REPEATS, records_in
from tests.support.formats import FORMATS
from tests.support.models import small_model_path, synthetic
from tests.support.registry import schema_registry
from tsmend_daemon.serving.loading import Loaded
from tsmend_daemon.settings import ServeSettings

BASICS = {"brokers": "127.0.0.1:1", "input_topic": "in", "output_topic": "out", "device": "cpu", "detect": "off"}


def cost(records, **settings):
    """Microseconds a message to decode, scan and encode, in the quickest of several passes."""
    loaded, passes = Loaded.load(ServeSettings(**BASICS, **settings)), []
    form = loaded.finder and loaded.finder.first_form(records, wait=True)[1]
    loaded.decode(records[:100], form, 1, wait=True)
    loaded = loaded.grown()
    for _ in range(REPEATS):
        state, began = loaded.engine.new_state(), time.thread_time()
        for start in range(0, len(records), BATCH):
            codec, decoded = loaded.decode(records[start : start + BATCH], form, 1)
            codec.encode(decoded, *loaded.engine.step([(state, decoded.readings)]))
        passes.append(time.thread_time() - began)
    return 1e6 * min(passes) / len(records)


def table(bench):
    readings = synthetic(bench.scaled(50, least=2), 300)
    with schema_registry() as registry:
        for form in FORMATS:
            records, options = records_in(form.writer(registry.url), readings), form.options(registry.url)
            gc.disable()  # as in the daemon
            trained, found = (
                cost(records, model=small_model_path(), **options, **form.mapping),
                cost(records, **options),
            )
            gc.enable()
            yield {
                "Format": form.name,
                "With a model, µs": f"{trained:.2f}",
                "With none, µs": f"{found:.2f}",
                "Ratio": f"{found / trained:.2f}",
            }
