"""Groups of flags that several commands share. A command takes one as a keyword parameter with a default."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, get_origin

from cyclopts import Group, Parameter

from tsmend.options import TrainOptions
from tsmend.series.rules import Rules, declared
from tsmend.tables.mapping import given, settings_for
from tsmend_daemon.settings import RuleSettings

Words = Annotated[tuple[str, ...], Parameter(consume_multiple=True, negative=(), show_default=False)]
Numbers = Annotated[tuple[str, ...], Parameter(allow_leading_hyphen=True, negative=(), show_default=False)]


def _with_mapping[Flags](flags: type[Flags]) -> type[Flags]:
    """Adds a flag for each part of the mapping that concerns files."""
    for name, kind, text in settings_for("files"):
        many = get_origin(kind) in (tuple, dict)
        flags.__annotations__[name] = Annotated[Words if many else kind | None, Parameter(help=text)]
        setattr(flags, name, () if many else None)
    return flags


@Parameter(name="*", group=Group("Mapping", sort_key=1))
@dataclass(frozen=True, kw_only=True)
@_with_mapping
class MappingFlags:
    """Which field is which."""

    def overrides(self) -> dict[str, Any]:
        return given(asdict(self))


def _as_on_serve(name: str) -> Parameter:
    return Parameter(help=RuleSettings.model_fields[name].description)


@Parameter(name="*", group=Group("Rules", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class RuleFlags:
    """What is known of the series.

    Parameters
    ----------
    period
        The time between readings, such as 30s, 5min, month or on-change. By default each series' own is inferred.
    """

    rules: Annotated[Path | None, _as_on_serve("rules")] = None
    period: str | None = None
    bounds: Annotated[Numbers, _as_on_serve("bounds")] = ()
    no_data: Annotated[Numbers, _as_on_serve("no_data")] = ()
    angle: Annotated[Words, _as_on_serve("angle")] = ()
    counter: Annotated[Words, _as_on_serve("counter")] = ()
    keep_nulls: Annotated[Words, _as_on_serve("keep_nulls")] = ()

    def read(self) -> Rules:
        return declared(**asdict(self))


TrainFlags = Annotated[TrainOptions, Parameter(name="*", group=Group("Training", sort_key=3))]

NO_MAPPING = MappingFlags()
NO_RULES = RuleFlags()
DEFAULT_TRAINING = TrainOptions()
