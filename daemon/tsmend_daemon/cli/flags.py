"""Gives a command one flag for each field of a settings model."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter as Argument
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

from cyclopts import Group, Parameter
from pydantic.fields import FieldInfo

from tsmend_daemon.settings import ConnectionSettings, MessageSettings
from tsmend_daemon.sources import load_settings

Command = Callable[..., None]

_CONNECTION = Group("Connection", sort_key=2)
_MESSAGES = Group("Messages", sort_key=1)
_OWN = Group("Settings", sort_key=0)


def takes_settings(model: type[ConnectionSettings]) -> Callable[[Command], Command]:
    """Replaces the command's keyword parameter `settings` with `--config` and the model's flags."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(*arguments: Any, config: Path | None = None, **keywords: Any) -> None:
            given = {name: value for name in model.model_fields if (value := keywords.pop(name, None)) is not None}
            command(*arguments, settings=load_settings(model, given, config), **keywords)

        own = [argument for argument in signature(command).parameters.values() if argument.name != "settings"]
        config = _flag("config", Path, "A TOML file of settings.")
        flags = [_flag(name, _kind(field), _help(field)) for name, field in model.model_fields.items()]
        run.__dict__["__signature__"] = signature(command).replace(parameters=[*own, config, *flags])
        run.__annotations__ = {argument.name: argument.annotation for argument in (*own, config, *flags)}
        return run

    return decorate


def _flag(name: str, kind: Any, text: str) -> Argument:
    group = _MESSAGES if name in MessageSettings.model_fields else _OWN
    group = _CONNECTION if name in ConnectionSettings.model_fields else group
    annotation = Annotated[kind | None, Parameter(help=text, group=group, negative_iterable=(), negative_none=())]
    return Argument(name, Argument.KEYWORD_ONLY, default=None, annotation=annotation)


def _kind(field: FieldInfo) -> Any:
    """Most flags stay text, so that the model alone decides what is valid."""
    if get_origin(field.annotation) is dict:
        return dict[str, str]
    return field.annotation if field.annotation is bool or get_origin(field.annotation) is Literal else str


def _help(field: FieldInfo) -> str:
    if field.is_required():
        return f"{field.description} Required."
    shown = field.default is not None and field.default_factory is None
    return f"{field.description} Default: {field.default}." if shown else f"{field.description}"
