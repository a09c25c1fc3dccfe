"""A real Prometheus on loopback, with the shipped configuration and alerts."""

import json
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

from tests.support.kafka import free_port
from tests.support.monitoring import get, installed

DEPLOY = Path(__file__).parents[2] / "deploy"
ALERTS = DEPLOY / "prometheus/alerts.yml"


class Prometheus:
    def __init__(self, port, targets):
        self.port, self.targets = port, targets

    def api(self, path, **parameters):
        status, text = get(self.port, f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, text
        return json.loads(text)["data"]

    def series(self, query):
        return self.api("query", query=query)["result"]

    def has(self, query):
        with suppress(OSError, AssertionError):
            return self.series(query)


@contextmanager
def watching(folder, targets, minute="1m"):
    """It scrapes these ports each second. `minute` replaces the rules' windows of that length."""
    server = Prometheus(free_port(), targets)
    config = (DEPLOY / "prometheus/prometheus.yml").read_text().replace("15s", "1s")
    addresses = ", ".join(f'"127.0.0.1:{port}"' for port in targets)
    (folder / "config.yml").write_text(config.replace('"127.0.0.1:9464"', addresses))
    (folder / ALERTS.name).write_text(ALERTS.read_text().replace("[1m]", f"[{minute}]"))
    flags = ["--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{server.port}"]
    with subprocess.Popen([installed("prometheus"), *flags, "--log.level=warn"], cwd=folder) as process:
        try:
            yield server
        finally:
            process.kill()
