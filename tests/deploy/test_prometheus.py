import json
import re
import subprocess

import pytest

from tests.support.models import small_model_path
from tests.support.monitoring import get, installed
from tests.support.prometheus import ALERTS, DEPLOY, watching
from tests.support.serving import Pipeline, until
from tests.support.streams import faulty_stream, flat, reading

SELECTOR = re.compile(r"(?<![\w:\"])(?:up\b|tsmend_\w+|process_\w+)(?:\{[^}]*\})?")
GROUPING = re.compile(r"(?:by|without|ignoring) \(([^)]*)\)")


def promtool(*arguments, text=None):
    run = subprocess.run([installed("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def panels():
    return json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]


def filled_in(query):
    return query.replace("$instance", ".+").replace("$__rate_interval", "10m")


@pytest.fixture(scope="module")
def prometheus(broker, tmp_path_factory):
    """A Prometheus with the shipped configuration, which has watched a daemon at work."""
    folder = tmp_path_factory.mktemp("prometheus")
    pipeline = Pipeline(broker, folder, small_model_path(), shadow_every=10)
    with pipeline.process() as daemon, watching(folder, [int(daemon.says(r"port=(\d+)")[1])]) as server:
        until(lambda: server.has("tsmend_ready == 1"), "the first scrape")
        pipeline.send(flat(faulty_stream(8, 400)) + [reading("dead", slot, a_flag=True) for slot in range(380, 400)])
        pipeline.drain(daemon)
        until(lambda: server.has("increase(tsmend_shadow_points_total[10m]) > 0 and on () tsmend_lag_messages"))
        until(lambda: server.has("tsmend_unhealthy_since_timestamp_seconds"))
        yield server


def test_the_alerts_fire_when_they_should_and_only_then():
    promtool("test", "rules", ALERTS.with_name("alerts.test.yml"))
    tested = set(re.findall(r"alertname: (\w+)", ALERTS.with_name("alerts.test.yml").read_text()))
    assert tested == set(re.findall(r"alert: (\w+)", ALERTS.read_text()))


def test_the_configuration_for_containers_is_valid():
    promtool("check", "config", "--syntax-only", DEPLOY / "docker/prometheus.yml")


def test_the_metrics_follow_the_conventions(prometheus):
    promtool("check", "metrics", text=get(prometheus.targets[0], "/metrics")[1])


def test_every_alert_and_panel_names_series_and_labels_that_exist(prometheus):
    rules = [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]
    queries = [rule["query"] for rule in rules]
    queries += [filled_in(target["expr"]) for panel in panels() for target in panel["targets"]]
    recorded = {rule["name"] for rule in rules if rule["type"] == "recording"}
    for query in queries:
        found = {selector: prometheus.series(selector) for selector in SELECTOR.findall(query)}
        derived = set(re.findall(r"\w+:\w+:\w+", query))
        assert all(found.values()), query
        assert found or derived, query
        assert derived <= recorded, query
        labels = {label for series in found.values() for one in series for label in one["metric"]}
        assert {label for names in GROUPING.findall(query) for label in names.split(", ")} <= labels, query


def test_every_panel_has_something_to_draw(prometheus):
    queries = [filled_in(target["expr"]) for panel in panels() for target in panel["targets"]]
    assert [query for query in queries if not prometheus.series(query)] == []


def test_no_alert_is_raised_on_a_healthy_daemon_but_for_its_dead_sensor(prometheus):
    assert prometheus.series('ALERTS{alertstate="firing", sensor!="dead"}') == []
    assert {rule["health"] for group in prometheus.api("rules")["groups"] for rule in group["rules"]} == {"ok"}
