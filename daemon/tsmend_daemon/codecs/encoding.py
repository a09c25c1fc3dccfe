"""A result into messages. A record that needs no change goes on as the very object that came."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tsmend.repairs import Cause, Note, Result
from tsmend_daemon.codecs import headers
from tsmend_daemon.codecs.changes import Change, changes_of
from tsmend_daemon.codecs.clock import Clock
from tsmend_daemon.codecs.composing import Composer
from tsmend_daemon.codecs.documents import parent_of, place
from tsmend_daemon.codecs.json import encode
from tsmend_daemon.codecs.messages import Decoded, Encoded, Message, Record, Rejection, Unreadable
from tsmend_daemon.codecs.syntax import Syntax

Remark = tuple[int, str, bytes]
"""A reading, and a header about it."""


class Encoder:
    def __init__(self, syntax: Syntax, clock: Clock) -> None:
        self._syntax, self._clock, self._layout = syntax, clock, syntax.layout
        self._composer = Composer(syntax, clock)

    def encode(self, decoded: Decoded, result: Result) -> Encoded:
        output = list(decoded.records)
        rejections = {rejection.position: rejection for rejection in decoded.rejections}
        remarks: list[Remark] = []
        texts = {}
        for change in changes_of(result.repairs, singly=False):
            try:
                texts[change.reading] = self._repaired(decoded.texts[change.reading], change, remarks)
            except Unreadable as fault:
                position = decoded.positions.item(change.reading)
                rejections[position] = Rejection(position, fault.cause, str(fault))
        for position, value in self._values(decoded, texts):
            record = output[position]
            output[position] = Message(record.offset, record.timestamp, record.key, value, record.headers)
        _add_headers(output, decoded, [*remarks, *self._suspects(decoded, result), *self._notes(decoded, result)])
        fills, skipped = self._composer.fills(decoded, result.fills)
        refused = sorted(rejections.values())
        return Encoded(
            output=_spliced(output, fills, rejections.keys()) if fills or rejections else output,
            revised=list(self._composer.revisions(decoded, result.revisions)),
            rejected=[headers.rejected(decoded.records[at], cause, detail) for at, cause, detail in refused],
            rejections=refused,
            fills=len(fills),
            skipped_fills=skipped,
        )

    def _repaired(self, text: bytes, change: Change, remarks: list[Remark]) -> bytes:
        syntax, layout = self._syntax, self._layout
        document = syntax.open(text)
        repair = {}
        for channel, value, spelling, origin in change.points:
            path = place(document, layout.sources[channel].value)
            parent = parent_of(document, path)
            old = syntax.plain(parent.get(path[-1]))
            if origin.raw is None and isinstance(old, str):
                origin.raw = old
            parent[path[-1]] = syntax.spelt(value, syntax.like(path, document, document), spelling)
            repair[change.label or layout.channels[channel]] = origin
        if syntax.carries_repair(document):
            document["repair"] = repair
        else:
            remarks.append((change.reading, headers.REPAIR, encode(repair)))
        return syntax.write(document, text)

    def _values(self, decoded: Decoded, texts: dict[int, bytes]) -> Iterable[tuple[int, bytes]]:
        """The new value of each record that has a changed reading."""
        positions = list(map(decoded.positions.item, texts))
        separator = self._syntax.separator
        if decoded.parts is None or separator is None:
            return zip(positions, texts.values(), strict=True)
        lines = {position: (decoded.records[position].value or b"").split(separator) for position in set(positions)}
        for position, (reading, text) in zip(positions, texts.items(), strict=True):
            lines[position][decoded.parts[reading]] = text
        return ((position, separator.join(parts)) for position, parts in lines.items())

    def _suspects(self, decoded: Decoded, result: Result) -> Iterator[Remark]:
        channels, labels = self._layout.channels, decoded.readings.labels
        named, causes = defaultdict(list), defaultdict[int, dict[str, str]](dict)
        for point in np.flatnonzero(result.causes).tolist():
            reading, channel = divmod(point, len(channels))
            name = (labels[reading] if labels else None) or channels[channel]
            causes[reading][name] = Cause(result.causes.item(point)).name.lower()
            if result.suspects.item(point):
                named[reading].append(name)
        for header, remarks in ((headers.SUSPECT, named), (headers.SUSPECT_CAUSE, causes)):
            yield from ((reading, header, encode(remark)) for reading, remark in remarks.items())

    def _notes(self, decoded: Decoded, result: Result) -> Iterator[Remark]:
        if not result.notes.any():
            return
        for reading in np.flatnonzero(result.notes == Note.LONG_GAP).tolist():
            yield reading, headers.GAP, str(result.details[reading]).encode()
        late = np.flatnonzero(result.notes == Note.SUPERSEDES).tolist()
        stamps = self._clock.spell(result.details[late].tolist(), [decoded.stamps[reading] for reading in late])
        for reading, stamp in zip(late, stamps, strict=True):
            yield reading, headers.SUPERSEDES, str(stamp).encode()


def _add_headers(output: list[Record], decoded: Decoded, remarks: Sequence[Remark]) -> None:
    added = defaultdict(list)
    for reading, name, value in remarks:
        part = 0 if decoded.parts is None else decoded.parts.item(reading)
        added[decoded.positions.item(reading)].append((headers.for_line(name, part), value))
    for position, extra in added.items():
        old = output[position]
        output[position] = Message(old.offset, old.timestamp, old.key, old.value, [*old.headers, *extra])


def _spliced(output: list[Record], fills: Sequence[tuple[int, Message]], dropped: Iterable[int]) -> list[Record]:
    """The records with each fill before its position, and without the dropped ones."""
    cuts: list[tuple[int, Message | None]] = [*fills, *((position, None) for position in dropped)]
    spliced: list[Record] = []
    done = 0
    for position, fill in sorted(cuts, key=lambda cut: cut[0]):
        spliced += output[done:position]
        done = position if fill else position + 1
        if fill:
            spliced.append(fill)
    return spliced + output[done:]
