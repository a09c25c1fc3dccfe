"""The two ways to repair a table: with a model, batch by batch, or with a classical method, all at once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tsmend.api.models import PathLike, load, mapping_of, untrained
from tsmend.api.scans import Scans
from tsmend.api.settings import repair_options
from tsmend.errors import SettingError
from tsmend.options import RepairOptions
from tsmend.selection import Step
from tsmend.series.rules import ALL, Rules, for_channels, may_replace, rule_for
from tsmend.tables.history import in_batches, whole
from tsmend.tables.mapping import Mapping, flag_name
from tsmend.tables.parsing import Parser, TableChunk
lazy from tsmend.api.classical import Classical, repair_classically
lazy from tsmend.api.coverage import describe_unknown, series_in
lazy from tsmend.engine.engine import Engine

if TYPE_CHECKING:  # a dataclass reads its annotations, which would load a lazy import
    from tsmend.model import Model


@dataclass(frozen=True)
class ByModel:
    model: Model | None  # None for the base model, which takes its channels from the table
    options: RepairOptions
    rules: Rules
    truths_stand_alone: bool = True

    @property
    def takes_booleans(self) -> bool:
        return self.model is None

    @property
    def mapping(self) -> Mapping | None:
        return mapping_of(self.model) if self.model else None

    @property
    def period(self) -> int | None:
        return rule_for(self.rules, None, ALL).period_length or (self.model.period if self.model else None)

    @property
    def audited(self) -> bool:
        stored = self.model.rules if self.model else ()
        return self.options.revise and may_replace((*stored, *self.rules), self.options.detect)

    def stepper(self, parser: Parser) -> Step:
        model = self.model or untrained(parser.mapping.channels, parser.mapping.timezone)
        rules = for_channels(self.rules, model.channels, open_ended=bool(self.model) and parser.mapping.is_long)
        return Scans(Engine(model, self.options, rules, twice=True))

    def batches(self, parser: Parser) -> Iterator[TableChunk]:
        if self.model is None:
            yield from in_batches(parser)
            return
        series = set[tuple[str, int]]()
        for batch in in_batches(parser):
            series.update(series_in(batch, parser))
            yield batch
        parser.columns.notes.extend(describe_unknown(series, self.model, parser))


@dataclass(frozen=True)
class Classically:
    method: Classical
    rules: Rules
    settings: dict[str, Any]
    model: None = None
    mapping: None = None
    audited: bool = False
    takes_booleans: bool = False

    @property
    def truths_stand_alone(self) -> bool:
        """Whether a truth changes no point but its own."""
        return self.method != "imr"

    @property
    def period(self) -> int | None:
        return rule_for(self.rules, None, ALL).period_length or None

    def stepper(self, parser: Parser) -> Step:
        mapping, say = parser.mapping, parser.columns.notes.append
        rules = for_channels(self.rules, mapping.channels)
        settings: dict[str, Any] = self.settings | {"rules": rules, "timezone": mapping.timezone, "found": say}
        return lambda readings: repair_classically(readings, mapping.channels, self.method, **settings)

    def batches(self, parser: Parser) -> Iterable[TableChunk]:
        return [whole(parser)]


Way = ByModel | Classically


def way_of(
    model: Model | PathLike | None,
    method: Classical | None,
    live: bool,
    rules: Rules,
    settings: dict[str, Any],
) -> Way:
    """Refuses a setting that the chosen way would ignore."""
    imr = [name for name in settings if name.startswith("imr_")]
    if imr and method != "imr":
        raise SettingError(f"{flag_name(imr[0])} goes with --method imr")
    if method is None:
        options = repair_options(settings, revise=not live)
        return ByModel(None if model is None else load(model), options, rules)
    if model is not None:
        raise SettingError("give either --model or --method")
    settings = {name: value for name, value in settings.items() if (name, value) != ("detect", "off")}
    if unused := settings.keys() - {"max_gap", *imr} | ({"live"} if live else set()):
        raise SettingError(f"{flag_name(min(unused))} does not go with --method")
    RepairOptions(max_gap=settings.get("max_gap", 0))
    return Classically(method, rules, settings)
