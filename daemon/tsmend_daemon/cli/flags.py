"""Gives a command one flag for each field of a settings model."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter as Argument
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from cyclopts import Group, Parameter
from pydantic.fields import FieldInfo

from tsmend_daemon.settings import SIGNED, ConnectionSettings, MappingSettings, MessageSettings, RuleSettings
from tsmend_daemon.sources import load_settings

Command = Callable[..., None]

_GROUPS = {
    ConnectionSettings: Group("Connection", sort_key=11),
    MessageSettings: Group("Messages", sort_key=12),
    MappingSettings: Group("Mapping", sort_key=13),
    RuleSettings: Group("Rules", sort_key=14),
}
_OTHERS = Group("Settings", sort_key=10)
_CONFIG = FieldInfo(annotation=Path, default=None, description="A TOML file of settings.")
_METAVARS = {Path: "PATH", int: "N", float: "NUMBER"}


def takes_settings(model: type[ConnectionSettings]) -> Callable[[Command], Command]:
    """Replaces the command's keyword parameter `settings` with `--config` and the model's flags."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(*arguments: Any, config: Path | None = None, **keywords: Any) -> None:
            given = {name: value for name in model.model_fields if (value := keywords.pop(name, None)) is not None}
            command(*arguments, settings=load_settings(model, given, config), **keywords)

        own = [argument for argument in signature(command).parameters.values() if argument.name != "settings"]
        config = _flag("config", _CONFIG)
        flags = [_flag(name, field) for name, field in model.model_fields.items()]
        run.__dict__["__signature__"] = signature(command).replace(parameters=[*own, config, *flags])
        run.__annotations__ = {argument.name: argument.annotation for argument in (*own, config, *flags)}
        return run

    return decorate


def _flag(name: str, field: FieldInfo) -> Argument:
    """Most flags stay text, so that the model alone decides what is valid. None stands for a flag not given."""
    parts = get_args(field.annotation)
    hint: Any = parts[0] if type(None) in parts else field.annotation
    many = get_origin(hint) in (list, dict)
    kind: Any = list[str] if many else hint if hint in (bool, Path) or get_origin(hint) is Literal else str
    group = next((group for model, group in _GROUPS.items() if name in model.model_fields), _OTHERS)
    signed = SIGNED in field.metadata
    looks = Parameter(
        help=_help(field),
        group=group,
        consume_multiple=many and not signed,
        allow_leading_hyphen=signed,
        negative_iterable=(),
        metavar=_METAVARS.get(hint),
    )
    return Argument(name, Argument.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, looks])


def _help(field: FieldInfo) -> str:
    if field.is_required():
        return f"{field.description} Required."
    if field.default in (None, [], {}) or field.default_factory:
        return f"{field.description}"
    return f"{field.description} Default: {field.default}."
