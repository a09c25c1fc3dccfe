"""What the tables of one run share: a folder, a broker, the peers' environment and earlier measurements."""

import hashlib
import os
import subprocess
import sys
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.kafka import CACHE, ApacheKafka, Cluster

PEERS = ["bytewax[kafka]==0.21.1", "quixstreams==3.28.1"]


class Bench(ExitStack):
    def __init__(self, size):
        super().__init__()
        self.size, self.measured = size, {}
        self.folder = Path(self.enter_context(TemporaryDirectory(prefix="tsmend-benchmarks-")))

    def scaled(self, amount, least=1):
        return max(least, round(amount * self.size))

    @cached_property
    def kafka(self):
        if port := os.environ.get("TEST_KAFKA_PORT"):
            return Cluster(f"127.0.0.1:{int(port)}")
        return self.enter_context(ApacheKafka(self.folder / "kafka"))

    @cached_property
    def peers_python(self):
        """The peers pin libraries of their own, so they get an environment of their own, made once."""
        home = CACHE / f"peers-{hashlib.sha256(repr((PEERS, sys.version)).encode()).hexdigest()[:12]}"
        python, ready = home / "bin" / "python", home / "ready"
        if not ready.exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS], check=True, stdout=sys.stderr)
            ready.touch()
        return python
