"""The way in: records to readings, and a result to records."""

from collections.abc import Callable, Sequence

from tsmend.repairs import Result
from tsmend.tables.mapping import Mapping
from tsmend_daemon.codecs import headers
from tsmend_daemon.codecs.clock import Clock
from tsmend_daemon.codecs.confluent import Confluent
from tsmend_daemon.codecs.connect import Connect
from tsmend_daemon.codecs.decoding import BatchDecoder
from tsmend_daemon.codecs.encoding import Encoder
from tsmend_daemon.codecs.influx import Influx
from tsmend_daemon.codecs.json import Json
from tsmend_daemon.codecs.layout import Found, Layout
from tsmend_daemon.codecs.messages import Cause, Decoded, Encoded, Message, Record
from tsmend_daemon.codecs.number import Number
from tsmend_daemon.codecs.options import WireOptions
from tsmend_daemon.codecs.registry import Registry
from tsmend_daemon.codecs.sensors import Sensors
from tsmend_daemon.codecs.syntax import Syntax
from tsmend_daemon.codecs.telegraf import Telegraf

_SYNTAXES: dict[str, Callable[[Layout], Syntax]] = {
    "json": Json,
    "telegraf": Telegraf,
    "connect": Connect,
    "influx": Influx,
    "number": Number,
}


class Codec:
    """The readings that a record gives depend on that record alone.

    In the long form, a label that is none of the channels is a new series, or without `new_series` of another kind.
    With no model, `found` adds to the mapping, and the codec takes over what an `earlier` one has learnt of its format.
    """

    def __init__(
        self,
        mapping: Mapping,
        channels: Sequence[str],
        options: WireOptions | None = None,
        *,
        new_series: bool = True,
        found: Found | None = None,
        earlier: Codec | None = None,
    ) -> None:
        self.channels, self._new_series = tuple(channels), new_series
        options = options or WireOptions()
        self._syntax: Syntax = syntax_for(
            Layout(mapping, channels, options, found), options, earlier._syntax if earlier else None
        )
        self._clock = Clock(mapping)
        self.is_long = self._syntax.layout.is_long
        self._sensors = Sensors(self._syntax)
        self._encoder = Encoder(self._syntax, self._clock)

    def decode(self, records: Sequence[Record], partitions: int = 1, *, wait: bool = False) -> Decoded:
        """Reads records of one of a topic's `partitions`. No message makes it raise.

        RegistryDown means that a schema has not come: call again later, or `wait` for the registry's answer.
        """
        return self.open(records, wait=wait).decode(partitions, self._new_series)

    def open(self, records: Sequence[Record], *, wait: bool = False) -> BatchDecoder:
        """The first half of `decode`: the records are parsed."""
        if wait:
            self._syntax.await_schemas(records)
        return BatchDecoder(records, self._syntax, self._clock, self._sensors)

    def encode(self, decoded: Decoded, result: Result) -> Encoded:
        return self._encoder.encode(decoded, result)

    @staticmethod
    def reject(record: Record, cause: Cause, detail: str) -> Message:
        """The record, as OUT.rejected holds it."""
        return headers.rejected(record, cause, detail)


def syntax_for(layout: Layout, options: WireOptions, earlier: Syntax | None = None) -> Syntax:
    if options.format == "json" and any(path[0] == "payload" for path in layout.values):
        return Connect(layout)  # the envelope may be read through paths such as payload.temperature
    if earlier:
        return earlier.successor(layout)
    return Confluent(layout, Registry(options)) if options.format == "confluent" else _SYNTAXES[options.format](layout)
