"""The format of a partition's messages, and whether each holds one value, as far as a message shows them."""

from collections.abc import Iterable

import msgspec

from tsmend_daemon.codecs.documents import Document
from tsmend_daemon.codecs.options import Format
lazy from tsmend.tables.roles.series import LABEL_NAMES, VALUE_NAMES
lazy from tsmend_daemon.codecs.connect import is_envelope


class Form(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its parts are named as the settings that they stand in for. Commits hold it, so it must stay readable."""

    format: Format = "json"
    channel_field: str | None = None
    value_field: str | None = None
    key_pattern: str | None = None


def json_format(document: Document) -> Format:
    if is_envelope(document):
        return "connect"
    is_metric = isinstance(document.get("fields"), dict) and "name" in document
    return "telegraf" if is_metric and ("tags" in document or "timestamp" in document) else "json"


def long_fields(names: Iterable[str]) -> tuple[str, str] | None:
    """Among a message's fields, the one that names a channel and the one with its value."""
    spelt = {name.casefold(): name for name in names}
    label, value = (next(filter(None, map(spelt.get, usual)), None) for usual in (LABEL_NAMES, VALUE_NAMES))
    return (label, value) if label and value else None
