"""Reads a topic with no model. What the settings leave out is found from the messages.

A partition's form is that of its first message with a number. All forms share the channels.
"""

import logging
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from msgspec import structs

from tsmend.errors import SettingError
from tsmend.series.rules import Rules
from tsmend.tables.mapping import Mapping, flag_name
from tsmend.tables.table import listing
from tsmend_daemon.codecs.channels import FoundChannels
from tsmend_daemon.codecs.codec import Codec
from tsmend_daemon.codecs.documents import Document
from tsmend_daemon.codecs.forms import Form, json_format, long_fields
from tsmend_daemon.codecs.layout import Found
from tsmend_daemon.codecs.messages import Decoded, Record
from tsmend_daemon.codecs.options import Format, WireOptions
from tsmend_daemon.codecs.spellings import number_of
from tsmend_daemon.codecs.survey import OPEN_FORMATS, Survey

_WORDS = {
    ("record_time", ""): "the time is the record's",
    ("key", ""): "the sensor is the key",
    ("sensor_field", ""): "no field or key names a sensor, so all is one",
}

log = logging.getLogger(__name__)


class Finder:
    """`given` names the settings that the user gave. The mapping's channels, if it has any, are the only ones."""

    def __init__(self, mapping: Mapping, options: WireOptions, given: Collection[str]) -> None:
        options = replace(options, format="confluent") if options.registry_url and "format" not in given else options
        self._mapping, self._options = mapping, options
        named = mapping.channels or [*mapping.fields, *mapping.flag_fields, *mapping.truth_fields]
        self.channels = FoundChannels(named, is_open=not mapping.channels)
        is_settled = {
            "format": "format" in given or options.format != "json",
            "time_field": "time_field" in given or mapping.record_time,
            "sensor_field": "sensor_field" in given or bool(options.key_pattern),
            "channel_field": mapping.is_long or bool(options.key_pattern) or "value" in named,
        }
        self._sought = {name for name, settled in is_settled.items() if not settled}
        self._surveys: dict[Form, Survey] = {}
        self._probe = cache(self._make_probe)
        self._findings: set[tuple[str, str]] = set()
        self._survey(None)  # refuses wrong settings at once

    @property
    def description(self) -> str:
        """What has been found, with the flags that would say the same."""
        return "; ".join(_WORDS.get(each) or f"{flag_name(each[0])} {each[1]}" for each in sorted(self._findings))

    def stands(self, form: Form | None) -> bool:
        """Whether a partition's form is settled. One that an earlier run found gives way to the settings."""
        return form is not None and ("format" in self._sought or form.format == self._options.format)

    def first_form(self, records: Sequence[Record], *, wait: bool = False) -> tuple[int, Form] | None:
        """The position and the form of the first record with a number."""
        forms = (self._form_of(record, wait) for record in records)
        return next(((position, form) for position, form in enumerate(forms) if form), None)

    def codec(self, form: Form | None) -> Codec:
        return self._survey(form).codec

    def decode(
        self,
        records: Sequence[Record],
        form: Form | None,
        partitions: int = 1,
        rules: Rules = (),
        most_points: int | None = None,
        *,
        wait: bool = False,
    ) -> tuple[Codec, Decoded]:
        survey, before = self._survey(form), self.channels.names
        codec, decoded = survey.decode(records, partitions, rules, most_points, wait=wait)
        if form and len(decoded.readings):
            parts = {(name, value) for name, value in structs.asdict(form).items() if value}
            if not (findings := survey.findings | parts) <= self._findings:
                self._findings = self._findings | findings
                log.info("found how to read the messages: %s", self.description)
        if self.channels.names is not before:
            log.info("found channels: %s", listing(sorted({*self.channels.names} - {*before}), 30))
        return codec, decoded

    def check_successor(self, mapping: Mapping, options: WireOptions) -> None:
        """A trained model finds nothing, so its mapping must say what was found here."""
        said = structs.asdict(mapping) | {"format": options.format, "key_pattern": options.key_pattern}
        said |= {"time_field": " ".join(mapping.time_field), "record_time": "" if mapping.record_time else None}
        if any(said.get(name, value) != value for name, value in self._findings):
            raise SettingError(f"the config file must say how the messages have been read: {self.description}")

    def _survey(self, form: Form | None) -> Survey:
        form = form if form and self.stands(form) else Form(self._options.format)
        if form not in self._surveys:
            mapping, sought = self._mapping, self._sought
            if form.channel_field and "channel_field" in sought:
                mapping = structs.replace(mapping, channel_field=form.channel_field, value_field=form.value_field)
                sought = sought - {"channel_field"}
            pattern = self._options.key_pattern or form.key_pattern
            options = replace(self._options, format=form.format, key_pattern=pattern)
            self._surveys[form] = Survey(mapping, options, self.channels, sought)
        return self._surveys[form]

    def _make_probe(self, format: Format) -> Codec:
        """It knows no field, so it gives each message as a whole document."""
        return Codec(self._mapping, (), replace(self._options, format=format), found=Found())

    def _form_of(self, record: Record, wait: bool) -> Form | None:
        for format in self._formats_for(record):
            batch = self._probe(format).open([record], wait=wait)
            for row in batch.cells.documents:
                if _has_number(document := batch.syntax.parse_numbers(batch.texts[row] or b"")):
                    return self._form(format, document, record)
        return None

    def _formats_for(self, record: Record) -> Iterator[Format]:
        """A bare number with no key is more likely a test than a reading."""
        if "format" not in self._sought:
            yield self._options.format
            return
        yield from ("json", "influx")
        if record.key:
            yield "number"

    def _form(self, format: Format, document: Document, record: Record) -> Form:
        if format == "json" and "format" in self._sought:
            format = json_format(document)
        if format == "number" and not self._options.key_pattern and b"/" not in (record.key or b""):
            return Form(format, key_pattern="{sensor}")
        body = document.get("payload") if format == "connect" else document
        if format in OPEN_FORMATS and "channel_field" in self._sought and isinstance(body, dict):
            return Form(format, *long_fields(body) or ())
        return Form(format)


def _has_number(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_number, value.values()))
    return math.isfinite(number_of(value))
