"""Holds the manual's reference pages to the code. A failure shows the rows that the page should have."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, get_args, get_origin

from tsmend_daemon.metrics import Metrics
from tsmend_daemon.settings import ServeSettings
from tsmend_daemon.status.records import Event

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]


def rows(page, heading):
    """The rows of all the page's tables whose first heading is this one."""
    tables = re.findall(rf"^\| {heading} \|.*\n\|---.*\n((?:\|.*\n)+)", (ROOT / page).read_text(), re.MULTILINE)
    return sorted("".join(tables).splitlines())


def choices(annotation):
    if get_origin(annotation) is Literal:
        return [f"`{choice}`" for choice in get_args(annotation)]
    return [choice for part in get_args(annotation) for choice in choices(part)]


def setting_row(name, field):
    default = "required" if field.is_required() else ""
    if not default and field.default not in (None, [], {}) and not field.default_factory:
        default = f"`{str(field.default).lower() if field.annotation is bool else field.default}`"
    options = f" One of {', '.join(choices(field.annotation))}." if choices(field.annotation) else ""
    return f"| `{name}` | {default} | {field.description}{options} |"


def metric_rows():
    metrics = Metrics()
    metrics.model.info({"id": "", "device": ""})
    metrics.unhealthy.set(0, {("", ""): Event("flat", datetime.now(UTC), None, None, None)})
    for gauge in (metrics.lag, metrics.restore_remaining, metrics.sensors):
        gauge.labels(0)
    for family in metrics.registry.collect():
        name = family.name + {"counter": "_total", "info": "_info"}.get(family.type, "")
        labels = ", ".join(f"`{label}`" for label in family.samples[0].labels if label != "le")
        if name.startswith("tsmend_"):
            yield f"| `{name}` | {family.type} | {labels} | {family.documentation} |"


def test_the_settings_page_has_every_setting_with_its_default():
    expected = [setting_row(name, field) for name, field in ServeSettings.model_fields.items()]
    assert rows("docs/settings.md", "Setting") == sorted(expected)


def test_the_metrics_page_has_every_metric_and_label_value():
    assert rows("docs/metrics.md", "Metric") == sorted(metric_rows())
    counters = [family for family in Metrics().registry.collect() if family.type == "counter"]
    values = {value for family in counters for sample in family.samples for value in sample.labels.values()}
    assert values <= set(re.findall(r"`(\w+)`", (ROOT / "docs/metrics.md").read_text()))


def test_no_page_names_a_metric_that_does_not_exist():
    named = {name for page in PAGES for name in re.findall(r"\btsmend_(?!daemon)\w+", page.read_text())}
    assert named <= {row.split("`")[1] for row in metric_rows()}


def test_the_runbook_has_an_entry_for_each_alert():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert re.findall(r"^## (Tsmend\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == alerts


def test_every_link_leads_to_a_file():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
