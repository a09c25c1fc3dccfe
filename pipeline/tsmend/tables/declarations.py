"""What a user declares about channels by name, turned into one rule a channel."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from msgspec.structs import asdict, replace

from tsmend.errors import SettingError
from tsmend.rules import Rule

ALL = "*"


@dataclass(frozen=True, slots=True)
class Declarations:
    """Changes to rules, in order: (a channel or ALL, the attributes to set). No-data codes add up."""

    changes: list[tuple[str, dict[str, Any]]] = field(default_factory=list)

    @classmethod
    def parse(
        cls,
        bounds: Sequence[str] = (),
        no_data: Sequence[str] = (),
        angle: Sequence[str] = (),
        counter: Sequence[str] = (),
        keep_nulls: Sequence[str] = (),
    ) -> Self:
        """From the command line's spellings: `[CHANNEL=]LOW:HIGH`, `[CHANNEL=]CODE`, and lists of channels."""
        if both := set(angle) & set(counter):
            raise SettingError(f"{min(both)!r} cannot be both an angle and a counter")
        changes = [(channel, _bounds(text)) for channel, text in map(_split, bounds)]
        changes += [(channel, {"no_data": (_number(text, "--no-data"),)}) for channel, text in map(_split, no_data)]
        changes += [(channel, {"kind": "angle"}) for channel in angle]
        changes += [(channel, {"kind": "counter"}) for channel in counter]
        changes += [(channel, {"keep_nulls": True}) for channel in keep_nulls]
        return cls(sorted(changes, key=lambda change: change[0] != ALL))

    @classmethod
    def of(cls, rules: Mapping[str, Rule]) -> Self:
        """From whole rules by channel. A channel's own replaces one under ALL, but keeps its no-data codes."""
        changes = [(channel, asdict(rule) | {"no_data": tuple(rule.no_data)}) for channel, rule in rules.items()]
        return cls(sorted(changes, key=lambda change: change[0] != ALL))

    def rules(self, channels: Sequence[str]) -> tuple[Rule, ...]:
        rules = dict.fromkeys(channels, Rule())
        for named, change in self.changes:
            for channel in _matching(named, channels):
                codes = rules[channel].no_data + change.get("no_data", ())
                rules[channel] = replace(rules[channel], **change | {"no_data": codes})
        return tuple(rules.values())


def _matching(named: str, channels: Sequence[str]) -> Sequence[str]:
    if named == ALL:
        return channels
    found = [named] if named in channels else [name for name in channels if name.casefold() == named.casefold()]
    if not found:
        raise SettingError(f"{named!r} is not a channel; the channels are {', '.join(channels)}")
    return found


def _split(declaration: str) -> tuple[str, str]:
    channel, _, text = declaration.rpartition("=")
    return channel or ALL, text


def _bounds(text: str) -> dict[str, Any]:
    low, colon, high = text.partition(":")
    if not colon:
        raise SettingError(f"--bounds takes [CHANNEL=]LOW:HIGH, not {text!r}")
    return {name: _number(end, "--bounds") if end else None for name, end in (("low", low), ("high", high))}


def _number(text: str, setting: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise SettingError(f"{setting} takes finite numbers, not {text!r}")
