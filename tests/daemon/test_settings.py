from dataclasses import fields
from pathlib import Path

import pytest
from cyclopts import App

from tsmend.errors import SettingError
from tsmend.options import RepairOptions
from tsmend.readings import HOUR
from tsmend.series.rules import Rule
from tsmend.tables.mapping import Mapping
from tsmend_daemon.cli.flags import takes_settings
from tsmend_daemon.cli.main import main
from tsmend_daemon.settings import ConnectionSettings, MappingSettings, ServeSettings
from tsmend_daemon.sources import load_settings

REQUIRED = {"model": "m.safetensors", "brokers": "127.0.0.1:9092", "input_topic": "in", "output_topic": "out"}
SECRET = "hunter2-hunter2"


def load(**flags):
    return load_settings(ServeSettings, REQUIRED | flags)


def from_command_line(line):
    app, seen = App(), []

    @app.default
    @takes_settings(ServeSettings)
    def command(*, settings: ServeSettings):
        seen.append(settings)

    app(line, exit_on_error=False, result_action="return_value")
    return seen[0]


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "tsmend.toml"
        path.write_text("".join(f'{name} = "{value}"\n' for name, value in REQUIRED.items()) + text, encoding)
        return path

    return write


def test_a_flag_beats_a_variable_which_beats_the_file(config, monkeypatch):
    path = config('group = "file"\ninstance_id = "file"\nmax_gap = 1\nrevise = false')
    monkeypatch.setenv("TSMEND_GROUP", "variable")
    monkeypatch.setenv("TSMEND_INSTANCE_ID", "variable")
    settings = from_command_line(f"--config {path} --group flag")
    assert (settings.group, settings.instance_id, settings.max_gap, settings.revise) == ("flag", "variable", 1, False)


def test_a_flag_that_restates_the_default_still_wins(config):
    path = config("max_gap = 5\nrevise = false")
    settings = from_command_line(f"--config {path} --max-gap 96 --revise")
    assert (settings.max_gap, settings.revise) == (96, True)


def test_rules_come_as_flags_keys_and_variables(config, monkeypatch, tmp_path):
    (file := tmp_path / "rules.toml").write_text('[[series]]\nsensor = "L*"\nkind = "state"')
    expected = (
        Rule(low=-10, high=50),
        Rule(no_data=(-9999,)),
        Rule(channel="wind", kind="angle"),
        Rule(channel="e1", kind="counter"),
        Rule(channel="e2", kind="counter"),
        Rule(channel="rain", keep_nulls=True),
        Rule(sensor="L*", kind="state"),
    )
    flags = f"--rules {file} --bounds -10:50 --no-data -9999 --angle wind --counter e1 e2 --keep-nulls rain"
    assert from_command_line(f"--config {config('')} {flags}").read_rules() == expected
    keys = f'rules = "{file}"\nbounds = "-10:50"\nno_data = -9999\nangle = ["wind"]\ncounter = ["e1", "e2"]'
    monkeypatch.setenv("TSMEND_KEEP_NULLS", "rain")
    assert from_command_line(f"--config {config(keys)}").read_rules() == expected
    monkeypatch.setenv("TSMEND_NO_DATA", "-1,a=-2")
    assert load().no_data == from_command_line(f"--config {config('')} --no-data -1 --no-data a=-2").no_data


def test_a_flag_is_taken_as_typed(config):
    settings = from_command_line(f"--config {config('')} --group none --brokers [::1]:9092,kafka-1.internal.")
    assert (settings.group_id, settings.brokers) == ("none", "[::1]:9092,kafka-1.internal.")


def test_the_file_may_be_named_by_a_variable_and_saved_by_notepad(config, monkeypatch):
    monkeypatch.setenv("TSMEND_CONFIG", str(config("max_gap = 7\r\n", "utf-8-sig")))
    assert load_settings(ServeSettings, {}).max_gap == 7


def test_lists_and_tables_read_alike_from_every_source(config, monkeypatch):
    expected = {"bad_codes": ["3", "4"], "fields": {"a": "x.y", "b": "z"}}
    path = config('bad_codes = [3, 4]\n[fields]\na = "x.y"\nb = "z"')
    assert load_settings(ServeSettings, {}, path).mapping == expected
    assert from_command_line(f"--config {config('')} --bad-codes 3 4 --fields a=x.y b=z").mapping == expected
    monkeypatch.setenv("TSMEND_BAD_CODES", "3,4")
    monkeypatch.setenv("TSMEND_FIELDS", "a=x.y, b=z")
    assert load().mapping == expected


def test_every_part_of_a_mapping_that_concerns_messages_can_be_overridden():
    assert set(Mapping.__struct_fields__) - MappingSettings.model_fields.keys() == {
        "channels",
        "decimal",
        "encoding",
        "column_names",
    }


def test_the_daemon_repairs_by_the_defaults_of_a_file():
    differing = [
        field.name for field in fields(RepairOptions) if getattr(load().repair_options, field.name) != field.default
    ]
    assert differing == ["shadow_every"]


def test_durations_take_units():
    settings = load(max_outage="2h", commit_interval="250ms", session_timeout=45)
    assert (settings.repair_options.max_outage, settings.commit_interval, settings.session_timeout) == (
        2 * HOUR,
        0.25,
        45,
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("max_gaps = 3", "unknown setting max_gaps; did you mean max_gap?"),
        ("metrics-port = 3", "did you mean metrics_port?"),
        ("[kafka]\nacks = 1", "unknown setting kafka"),
        ("max_gap = ", "is not TOML"),
        ("max_gap = -1", "max_gap: input should be greater than or equal to 0"),
        ('start = "newest"', "start: input should be 'earliest' or 'latest'"),
        ('snapshot_interval = "soon"', "--snapshot-interval takes a length of time"),
        ('fields = ["a"]', "--fields takes CHANNEL=FIELD"),
        ('device = "gpu"', "device: expected auto, cpu, cuda or cuda:N"),
    ],
)
def test_a_wrong_file_gets_one_line_that_names_the_cause(config, text, expected):
    with pytest.raises(SettingError) as caught:
        load_settings(ServeSettings, {}, config(text))
    assert expected in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"output_topic": "in"}, "cannot be both"),
        ({"input_topic": "out.rejected"}, "cannot be both"),
        ({"input_topic": "a b"}, "input_topic: expected up to 240 letters"),
        ({"brokers": "kafka://127.0.0.1:9092"}, "HOST:PORT"),
        ({"brokers": "127.0.0.1:99999"}, "HOST:PORT"),
        ({"brokers": "a" * 64}, "HOST:PORT"),
        ({"broker_timeout": "30d"}, "less than or equal to 3600"),
        ({"bad_below": "nan"}, "finite"),
        ({"model": "~no-such-user/m"}, "names no home folder"),
        ({"sasl_username": "u"}, "both sasl_username and sasl_password"),
        ({"security_protocol": "sasl_ssl"}, "both sasl_username and sasl_password"),
        ({"security_protocol": "PLAINTEXT", "ssl_ca": "ca.pem"}, "would ignore"),
        ({"security_protocol": "SSL", "sasl_username": "u", "sasl_password": "p"}, "would ignore"),
        ({"ssl_key": "client.key"}, "needs ssl_cert"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(flags, expected):
    with pytest.raises(SettingError, match=expected):
        load(**flags)


def test_all_missing_settings_are_named_at_once():
    with pytest.raises(SettingError, match="--brokers is required; --input-topic is required"):
        load_settings(ServeSettings, {})


def test_a_misspelt_variable_is_refused_but_those_of_kubernetes_are_not(monkeypatch):
    monkeypatch.setenv("TSMEND_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("TSMEND_PORT", "tcp://127.0.0.1:9464")
    assert load().metrics_port is None
    monkeypatch.setenv("TSMEND_MAXGAP", "3")
    with pytest.raises(SettingError, match=r"TSMEND_MAXGAP; did you mean TSMEND_MAX_GAP\?"):
        load()


def test_a_password_travels_over_tls_unless_told_otherwise():
    assert load(sasl_username="u", sasl_password="p").protocol == "SASL_SSL"
    assert load(ssl_ca="ca.pem").protocol == "SSL"
    assert load().protocol == "PLAINTEXT"


@pytest.mark.parametrize(
    "flags",
    [
        {"sasl_password": SECRET},
        {"sasl_username": "u", "sasl_password": [SECRET]},
        {"registry_url": f"https://u:{SECRET}@127.0.0.1"},
        {"brokers": f"u:{SECRET}@127.0.0.1:9092"},
    ],
)
def test_no_error_quotes_a_secret(flags):
    with pytest.raises(SettingError) as caught:
        load(**flags)
    assert SECRET not in str(caught.value)


def test_printed_settings_hold_no_secret():
    settings = load(sasl_username="u", sasl_password=SECRET, ssl_key_password=SECRET, registry_auth=f"u:{SECRET}")
    assert SECRET not in f"{settings!r} {settings.wire_options!r}"
    assert settings.wire_options.registry_auth == f"u:{SECRET}"


@pytest.mark.parametrize(("variable", "prefix"), [("CREDENTIALS_DIRECTORY", "tsmend_"), ("TSMEND_SECRETS_DIR", "")])
def test_secrets_come_from_files(tmp_path, monkeypatch, variable, prefix):
    (tmp_path / f"{prefix}sasl_password").write_bytes(f"{SECRET} \r\n".encode())
    (tmp_path / f"{prefix}ssl_ca").touch()
    monkeypatch.setenv(variable, str(tmp_path))
    settings = load(sasl_username="u")
    assert (settings.sasl_password.get_secret_value(), settings.ssl_ca) == (f"{SECRET} ", tmp_path / f"{prefix}ssl_ca")
    assert load(sasl_username="u", sasl_password="flag").sasl_password.get_secret_value() == "flag"


def test_an_empty_credentials_folder_that_systemd_removed_holds_no_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "removed"))
    assert load().sasl_password is None
    with pytest.raises(SettingError, match="cannot read"):
        load(secrets_dir=tmp_path / "misspelt")


def test_other_commands_can_share_the_file_of_serve(config):
    assert load_settings(ConnectionSettings, {}, config("max_gap = 3")).brokers == "127.0.0.1:9092"


def test_state_goes_home_or_where_systemd_says(monkeypatch):
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    assert load().state_dir == Path.home() / ".local/state/tsmend"
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/tsmend/plant")
    assert load().state_dir == Path("/var/lib/tsmend/plant")


def test_an_unquoted_secret_is_not_echoed(capsys):
    assert main(["check", "--sasl-password", "first", "second"]) == 78
    assert capsys.readouterr().err == "tsmend: a word belongs to no flag: quote a secret that has spaces in it\n"
