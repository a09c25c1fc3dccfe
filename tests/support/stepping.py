"""A daemon's work on one partition, with no broker around it."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from tsmend_daemon.codecs.messages import Message
from tsmend_daemon.metrics import Metrics
from tsmend_daemon.serving.loading import Loaded
from tsmend_daemon.serving.stepping import Stepper
from tsmend_daemon.settings import ServeSettings


class Stepped:
    """Takes `Sent` records through the stepper, `size` at a time, and keeps what would be committed."""

    def __init__(self, sent, size=20_000, **settings):
        basics = {"brokers": "127.0.0.1:1", "input_topic": "in", "output_topic": "out", "device": "cpu"}
        self.loaded = Loaded.load(ServeSettings(**basics | settings))
        self.output, self.revised, self.rejected, self.works = [], [], [], []
        records = [Message(offset, one.timestamp, one.key, one.value, one.headers) for offset, one in enumerate(sent)]
        with ThreadPoolExecutor(1) as thread:
            asyncio.run(self._run(Stepper(self.loaded, thread, Metrics()), records, size))

    async def _run(self, stepper, records, size):
        running, progress = asyncio.create_task(stepper.run()), await stepper.fresh(0, "")
        while (start := progress.offset) < len(records):
            end = min(start + size, len(records))
            step = stepper.advance(progress, records[start:end], end, 20_000, live=True, more=False)
            done, _ = await asyncio.wait([asyncio.create_task(step), running], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
            self.works.append(work := progress.unsent)
            self.output += work.encoded.output
            self.revised += work.encoded.revised
            self.rejected += work.encoded.rejected
        running.cancel()
        self.loaded, self.state = stepper.loaded, progress.state

    @property
    def channels(self):
        return list(self.loaded.model.channels)

    def bodies(self, key=None):
        return [json.loads(one.value) for one in self.output if key in (None, one.key)]
