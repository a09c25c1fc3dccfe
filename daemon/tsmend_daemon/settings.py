"""Every setting of the commands that talk to Kafka. `sources.py` says where the values come from."""

import dataclasses
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationInfo, create_model, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from tsmend.durations import parse_duration
from tsmend.options import MAX_GAP_LIMIT, Detect, PeerScope, RepairOptions
from tsmend.readings import SECOND
from tsmend.series.rules import Rules, declared
from tsmend.tables.mapping import given, settings_for, split_pair
from tsmend_daemon.codecs.options import Format, WireOptions

SIGNED = object()
"""Marks a list whose items may begin with a minus sign, so that its flag takes one at a time."""


def _seconds(value: Any, info: ValidationInfo) -> float:
    return parse_duration(value, info.field_name or "") / SECOND


def _listed(value: object) -> object:
    """A variable lists its items with commas between."""
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _numbers(value: object) -> object:
    """A config file may give one number in place of a list."""
    return [value] if isinstance(value, int | float) else _listed(value)


def _paired(value: object, info: ValidationInfo) -> object:
    items = _listed(value)
    return dict(split_pair(info.field_name or "", str(item)) for item in items) if isinstance(items, list) else items


def _joined(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _addresses(value: str) -> str:
    addresses = [address.strip() for address in value.split(",")]
    for address in addresses:
        match = re.fullmatch(r"(?:(?:[\w-]{1,63}(?![\w-])\.?)+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?", address, re.ASCII)
        if not match or int(match[1] or 0) > 65_535:
            raise ValueError("expected HOST:PORT, or several with commas between")
    return ",".join(addresses)


def _matching(pattern: str, expected: str) -> AfterValidator:
    def validate(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"expected {expected}")
        return value

    return AfterValidator(validate)


def _upper(value: object) -> object:
    return value.upper() if isinstance(value, str) else value


def _expanded(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError("its ~ names no home folder") from None


def _state_home() -> Path:
    if managed := os.environ.get("STATE_DIRECTORY"):
        return Path(managed)
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "tsmend")


def series_topic_of(output_topic: str) -> str:
    return f"{output_topic}.series"


Seconds = Annotated[float, BeforeValidator(_seconds)]
Timeout = Annotated[Seconds, Field(ge=0.1, le=3600)]
Words = Annotated[list[str], BeforeValidator(_listed)]
Numbers = Annotated[list[str], BeforeValidator(_numbers), SIGNED]
Pairs = Annotated[dict[str, str], BeforeValidator(_paired)]
Name = Annotated[str, _matching(r"[A-Za-z0-9._-]{1,240}", "up to 240 letters, digits, dots, dashes and underscores")]
Url = Annotated[str, _matching(r"[^@]+", "a URL with no password in it: that goes in registry_auth")]
Device = Annotated[str, _matching(r"auto|cpu|cuda(:\d+)?", "auto, cpu, cuda or cuda:N")]
Location = Annotated[Path, AfterValidator(_expanded)]
Protocol = Annotated[Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], BeforeValidator(_upper)]
Mechanism = Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], BeforeValidator(_upper)]


class ConnectionSettings(BaseSettings):
    """How to reach Kafka."""

    model_config = SettingsConfigDict(
        env_prefix="TSMEND_",
        enable_decoding=False,
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    _read_again: Callable[[], Any] | None = None  # from the same flags, variables and files

    brokers: Annotated[str, BeforeValidator(_joined), AfterValidator(_addresses)]
    """HOST:PORT of one or more brokers, with commas between."""
    security_protocol: Protocol | None = None
    """By default SASL_SSL with a user name, SSL with any `ssl_` file, and otherwise PLAINTEXT."""
    ssl_ca: Location | None = None
    """PEM file of the authorities that may sign the brokers' certificates. By default, the system's."""
    ssl_cert: Location | None = None
    """PEM file of the client's certificate."""
    ssl_key: Location | None = None
    """PEM file of the client's private key, unless it is in `ssl_cert`."""
    ssl_key_password: SecretStr | None = None
    """The password of that key."""
    sasl_mechanism: Mechanism = "PLAIN"
    """How the user name and password are proved."""
    sasl_username: str | None = None
    """The SASL user."""
    sasl_password: SecretStr | None = None
    """The SASL password. Other users of the machine can see a flag, so prefer `secrets_dir`."""
    secrets_dir: Location | None = None
    """A folder of files, each named after a password or an `ssl_` file. By default, systemd's credentials."""
    broker_timeout: Timeout = 30
    """How long Kafka may take over one request, with its retries."""

    @property
    def protocol(self) -> str:
        if self.security_protocol:
            return self.security_protocol
        if self.sasl_username:
            return "SASL_SSL"
        return "SSL" if self.ssl_ca or self.ssl_cert else "PLAINTEXT"

    @model_validator(mode="after")
    def _security_is_whole(self) -> Self:
        sasl = self.protocol.startswith("SASL")
        if bool(self.sasl_username) != bool(self.sasl_password) or (sasl and not self.sasl_username):
            raise ValueError("SASL needs both sasl_username and sasl_password")
        if self.sasl_username and not sasl:
            raise ValueError(f"security_protocol {self.protocol} would ignore sasl_username: use SASL_SSL")
        if (self.ssl_ca or self.ssl_cert) and not self.protocol.endswith("SSL"):
            raise ValueError(f"security_protocol {self.protocol} would ignore the ssl files: use SSL or SASL_SSL")
        if self.ssl_key and not self.ssl_cert:
            raise ValueError("ssl_key needs ssl_cert")
        return self


class MessageSettings(ConnectionSettings):
    """How to reach Kafka, and how to read its messages."""

    format: Format = "json"
    """How messages are spelt; `confluent` is Avro or JSON behind a schema id, and `number` a bare value."""
    key_pattern: str | None = None
    """Where a key holds the sensor and the channel, such as `plant/{sensor}/{channel}`."""
    copy_fields: Words = Field(default=[])
    """Fields that never change, such as a site's name, which a fill copies from the reading that ends its gap."""
    registry_url: Url | None = None
    """The schema registry, for the confluent format."""
    registry_auth: SecretStr | None = None
    """USER:PASSWORD for the schema registry."""
    registry_ca: Location | None = None
    """PEM file of the authorities that may sign the registry's certificate. By default, the system's."""

    @property
    def has_sensor_field(self) -> bool:
        return bool(getattr(self, "sensor_field", None))

    @property
    def wire_options(self) -> WireOptions:
        auth = self.registry_auth.get_secret_value() if self.registry_auth else None
        return self._as(WireOptions, registry_auth=auth)

    def _as[Options: (WireOptions, RepairOptions)](self, options: type[Options], **changes: Any) -> Options:
        return options(**{field.name: getattr(self, field.name) for field in dataclasses.fields(options)} | changes)


def _with_mapping[Model: BaseSettings](model: type[Model]) -> type[Model]:
    """Adds a setting for each part of the mapping that concerns messages."""
    shapes: dict[Any, tuple[Any, Any]] = {tuple: (Words, []), dict: (Pairs, {})}
    fields: dict[str, Any] = {}
    for name, kind, text in settings_for("messages"):
        hint, default = shapes.get(get_origin(kind)) or (kind | None, None)
        fields[name] = (hint, Field(default=default, description=text))
    return create_model(model.__name__, __base__=model, __module__=__name__, __doc__=model.__doc__, **fields)


@_with_mapping
class MappingSettings(MessageSettings):
    """As MessageSettings, with overrides of the mapping that the model holds, or that is found."""

    @property
    def mapping(self) -> dict[str, Any]:
        """The overrides that were given, for `Mapping.overridden`."""
        return given(self.model_dump(include=MappingSettings.model_fields.keys() - MessageSettings.model_fields.keys()))


class RuleSettings(MappingSettings):
    """As MappingSettings, with what is known of the series. The commands for files take their help from here."""

    rules: Location | None = None
    """A TOML file of rules for series. The other rule settings are short forms of it."""
    bounds: Numbers = Field(default=[])
    """[CHANNEL=]LOW:HIGH. A value outside is faulty. Either end may be left out. Repeat the flag for more."""
    no_data: Numbers = Field(default=[])
    """[CHANNEL=]CODE, a value that means no data, such as -9999. Repeat the flag for more."""
    angle: Words = Field(default=[])
    """Channels that are angles in degrees."""
    counter: Words = Field(default=[])
    """Channels that rise and may reset."""
    keep_nulls: Words = Field(default=[])
    """Channels whose nulls are meant, and stay."""

    def read_rules(self) -> Rules:
        """Reads the file anew each time."""
        return declared(self.rules, None, self.bounds, self.no_data, self.angle, self.counter, self.keep_nulls)


class ServeSettings(RuleSettings):
    """The settings of `serve` and `check`."""

    model: Location | None = None
    """The file that `train` wrote; by default, the base model. SIGHUP loads it and the rules file again."""
    channels: Words = Field(default=[])
    """With no model, the only channels. By default, every field with a number or a boolean and no other role."""
    references: Location | None = None
    """A table of hand-held or calibration readings, by which drift is taken out. SIGHUP reads it again."""
    input_topic: Name
    """The topic of raw readings."""
    output_topic: Name
    """The topic of repaired readings. Its name plus `.revised`, `.rejected` and `.series` gives the other outputs."""
    group: str | None = Field(default=None, min_length=1)
    """The consumer group. By default, `tsmend-` and the output topic."""
    instance_id: Name | None = None
    """A name of this daemon's own. With one, a restart within `session_timeout` causes no rebalance."""
    start: Literal["earliest", "latest"] = "earliest"
    """Where a new group starts."""
    delivery: Literal["exactly-once", "at-least-once"] = "exactly-once"
    """at-least-once uses no transactions, and may repeat messages after a crash."""
    compression: Literal["input", "none", "gzip", "snappy", "lz4", "zstd"] = "input"
    """How the output is compressed. `input` follows each partition's input, which its consumers could already read."""
    session_timeout: Timeout = 10
    """How long the group waits for a silent daemon before it takes its partitions."""
    commit_messages: int = Field(default=20_000, ge=1)
    """The most input messages in one commit of one partition."""
    commit_interval: Seconds = 0.02
    """The least time between one partition's commits, unless a whole commit's messages wait."""
    stop_timeout: Timeout = 20
    """How long a stop or a rebalance may take to finish its work."""
    state_dir: Location = Field(default_factory=_state_home)
    """The folder of snapshots. By default, systemd's state folder or `~/.local/state/tsmend`."""
    snapshot_interval: Seconds = 300
    """How often each partition's state is saved."""

    device: Device = "auto"
    """auto, cpu, cuda or cuda:N."""
    detect: Detect = "mark"
    """What happens to a faulty value that nobody flagged."""
    max_gap: int = Field(default=96, ge=0, le=MAX_GAP_LIMIT)
    """The longest gap that is filled, in slots. 0 turns filling off."""
    max_outage: Seconds | None = None
    """How long a run is repaired for. After that its values are null. By default 7 days, or more with good peers."""
    peers: PeerScope = "all"
    """Which peers a repair reads: all that this daemon holds, those in its own partition, or only its own sensor's."""
    fill_silence: bool = False
    """Fill a quiet sensor's slots as its partition's clock moves on, without waiting for its next reading."""
    revise: bool = True
    """Repair each run again when it ends."""
    max_sensors: int | None = Field(default=None, ge=1)
    """The most sensors held at once. By default, as many as fit in 4 GiB."""
    shadow_every: int = Field(default=1000, ge=0)
    """Repair one healthy reading in this many unseen, to measure live accuracy. 0 turns it off."""

    metrics_host: str = Field(default="127.0.0.1", min_length=1)
    """The address of `/metrics`, `/healthz` and `/readyz`."""
    metrics_port: int | None = Field(default=None, ge=0, le=65_535)
    """Their port; 0 is any free one. By default 9464, or any free one if that is taken."""
    log_format: Literal["plain", "json"] = "plain"
    """How each line of the log is written."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe events that are logged."""

    def with_named_model(self) -> Self:
        """If the config file has come to name a model: with that, and with what it now says of the messages."""
        if self._read_again is None or (now := self._read_again()).model is None:
            return self
        names = {"model", "channels", *MappingSettings.model_fields} - ConnectionSettings.model_fields.keys()
        return self.model_copy(update={name: getattr(now, name) for name in names})

    @property
    def group_id(self) -> str:
        return self.group or f"tsmend-{self.output_topic}"

    @property
    def revised_topic(self) -> str:
        return f"{self.output_topic}.revised"

    @property
    def rejected_topic(self) -> str:
        return f"{self.output_topic}.rejected"

    @property
    def series_topic(self) -> str:
        return series_topic_of(self.output_topic)

    @property
    def repair_options(self) -> RepairOptions:
        return self._as(RepairOptions, max_outage=None if self.max_outage is None else round(self.max_outage * SECOND))

    @model_validator(mode="after")
    def _topics_differ(self) -> Self:
        if self.input_topic in (self.output_topic, self.revised_topic, self.rejected_topic, self.series_topic):
            raise ValueError(f"{self.input_topic} cannot be both the input and an output")
        return self
