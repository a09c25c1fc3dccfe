"""Where settings come from. A flag beats a `TSMEND_*` variable, which beats the config file, then the secrets."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, get_args

from pydantic import SecretStr, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import EnvSettingsSource

from tsmend.errors import SettingError
from tsmend_daemon.settings import ConnectionSettings, ServeSettings

_PASSWORDS = [name for name, field in ServeSettings.model_fields.items() if SecretStr in get_args(field.annotation)]
_KEY_FILES = ["ssl_ca", "ssl_cert", "ssl_key"]


def load_settings[S: ConnectionSettings](model: type[S], flags: Mapping[str, Any], config: Path | None = None) -> S:
    """The settings of one command. Keys and variables that only `serve` uses are passed over by the others."""
    config = config or _variable_path("TSMEND_CONFIG")
    values = {**(_from_file(config) if config else {}), **_from_variables(model), **flags}
    values = _from_secrets(values.get("secrets_dir") or _credentials()) | values
    try:
        settings = model(**{name: value for name, value in values.items() if name in model.model_fields})
    except ValidationError as error:
        raise SettingError("; ".join(map(_problem, error.errors()))) from None
    settings._read_again = partial(load_settings, model, flags, config)
    return settings


def _variable_path(name: str) -> Path | None:
    return Path(value) if (value := os.environ.get(name)) else None


def _credentials() -> Path | None:
    """systemd 254 and 255 name the folder even when it is empty, and then remove it."""
    folder = _variable_path("CREDENTIALS_DIRECTORY")
    return folder if folder and os.path.lexists(folder) else None


def _suggestion(name: str, names: Iterable[str], cutoff: float = 0.6, prefix: str = "") -> str:
    matches = get_close_matches(name, list(names), n=1, cutoff=cutoff)
    return f"; did you mean {prefix}{matches[0]}?" if matches else ""


def _from_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise SettingError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise SettingError(f"{path} is not TOML: {error}") from None
    for name in values:
        if name not in ServeSettings.model_fields:
            raise SettingError(f"{path}: unknown setting {name}{_suggestion(name.lower(), ServeSettings.model_fields)}")
    return values


def _from_variables(model: type[ConnectionSettings]) -> dict[str, Any]:
    """Only a near miss is refused, since Kubernetes sets variables such as TSMEND_SERVICE_HOST by itself."""
    known = [name.upper() for name in ("config", *ServeSettings.model_fields)]
    for variable in os.environ:
        name = variable.removeprefix("TSMEND_")
        if variable.startswith("TSMEND_") and name not in known and (hint := _suggestion(name, known, 0.8, "TSMEND_")):
            raise SettingError(f"unknown variable {variable}{hint}")
    return EnvSettingsSource(model)()


def _from_secrets(folder: object) -> dict[str, Any]:
    """systemd puts the credential's name before each file of a folder that it loads: `tsmend_sasl_password`."""
    if not isinstance(folder, str | Path):
        return {}
    try:
        files = {path.name.removeprefix("tsmend_"): path for path in Path(folder).iterdir()}
        passwords = {name: files[name].read_text("utf-8-sig").rstrip("\n") for name in _PASSWORDS if name in files}
    except OSError as error:
        raise SettingError(f"cannot read {error.filename}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingError(f"a password in {folder} is not UTF-8 text") from None
    return passwords | {name: files[name] for name in _KEY_FILES if name in files}


def _problem(error: ErrorDetails) -> str:
    """Never quotes the value, which may be a secret."""
    name = ".".join(map(str, error["loc"]))
    if error["type"] == "missing":
        return f"--{name.replace('_', '-')} is required"
    message = error["msg"].removeprefix("Value error, ")
    return f"{name}: {message[0].lower()}{message[1:]}" if name else message
