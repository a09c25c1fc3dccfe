"""TLS, client certificates and SASL, on Apache Kafka, for each command that talks to it."""

import asyncio
import signal
import socket

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tests.support.kafka import COMPACTED_BUT_NEVER_CLEANED, free_port
from tests.support.kafka_secure import KEY_PASSWORD, PASSWORD, USER, SecureKafka
from tests.support.models import small_model_path
from tests.support.monitoring import NotifySocket, flags, get
from tests.support.serving import Pipeline, until
from tests.support.streams import NOISE, reading
from tests.support.unhealthy import causes
from tsmend.errors import SettingError
from tsmend_daemon.cli.main import EXIT_CONFIG, EXIT_FAILURE, main
from tsmend_daemon.kafka.client import Client
from tsmend_daemon.kafka.errors import BrokerError
from tsmend_daemon.settings import ConnectionSettings

HISTORY = "sensor,time,a,b,c\n" + "".join(f"s,{1_700_000_100 + 300 * slot},20.5,50.5,5.5\n" for slot in range(20))
WRONG = "not-the-password"
LOGINS = {
    "scram": lambda kafka: kafka.with_password(),
    "plain": lambda kafka: kafka.with_password(sasl_mechanism="PLAIN"),
    "certificate": lambda kafka: kafka.with_certificate(),
}
REFUSALS = {
    "refused the user name or password": lambda kafka: kafka.with_password(sasl_password=WRONG),
    "is not trusted": lambda kafka: kafka.with_password(ssl_ca=kafka.folder / "stranger.pem"),
}


@pytest.fixture(scope="module")
def secure(own_kafka, tmp_path_factory):
    with SecureKafka(tmp_path_factory.mktemp("secure")) as kafka:
        yield kafka


@pytest.fixture
def pipeline(secure, tmp_path):
    return Pipeline(secure, tmp_path, small_model_path())


@pytest.fixture
def commands(pipeline, tmp_path):
    """The arguments of each command but serve, for a login."""
    (history := tmp_path / "history.csv").write_text(HISTORY)
    return lambda login: {
        "replay": ["replay", str(history), *flags(login | {"topic": pipeline.input})],
        "check": ["check", *flags(pipeline.settings | login)],
        "export": ["export", *flags(login | {"topic": pipeline.input, "out": tmp_path / "exported.csv"})],
    }


def deny(kafka, kind, name, operation):
    """Once a resource has a rule, only rules open it. So all else is allowed in so many words."""
    admin, resource = kafka.admin(), (kind, name, ResourcePatternType.LITERAL, f"User:{USER}", "*")
    rules = [AclBinding(*resource, AclOperation.ALL, AclPermissionType.ALLOW)]
    rules.append(AclBinding(*resource, operation, AclPermissionType.DENY))
    for answer in admin.create_acls(rules).values():
        answer.result(60)


def lift_denials(kafka, topic):
    admin, resource = kafka.admin(), (ResourceType.TOPIC, topic, ResourcePatternType.LITERAL, None, None)
    for answer in admin.delete_acls([AclBindingFilter(*resource, AclOperation.ANY, AclPermissionType.DENY)]).values():
        answer.result(60)


def set_password(kafka, user, password):
    admin, scram = kafka.admin(), ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
    admin.alter_user_scram_credentials([UserScramCredentialUpsertion(user, scram, password.encode())])[user].result(60)


def attempt(settings):
    async def log_in():
        async with Client(ConnectionSettings(**settings)) as client:
            await client.refresh()

    asyncio.run(log_in())


@pytest.mark.parametrize("login", LOGINS)
def test_every_command_works_with_the_right_credentials(secure, pipeline, commands, tmp_path, login):
    assert [main(arguments) for arguments in commands(LOGINS[login](secure)).values()] == [0, 0, 0]
    assert len((tmp_path / "exported.csv").read_text().splitlines()) == 21
    pipeline.run(**LOGINS[login](secure))
    assert len(pipeline.read()) == 20


@pytest.mark.parametrize("cause", REFUSALS)
@pytest.mark.parametrize("command", ["replay", "check", "export"])
def test_a_refusal_is_one_line(secure, commands, capfd, command, cause):
    assert main(commands(REFUSALS[cause](secure))[command]) == EXIT_CONFIG
    out, errors = capfd.readouterr()
    assert cause in errors.splitlines()[-1]
    assert errors.count("tsmend:") == 1
    assert not any(secret in out + errors for secret in (PASSWORD, WRONG, "Traceback"))


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_ends_the_daemon_for_good_before_it_says_that_it_is_ready(secure, pipeline, monkeypatch, cause):
    with NotifySocket() as systemd:
        monkeypatch.setenv("NOTIFY_SOCKET", systemd.environment(0)["NOTIFY_SOCKET"])
        daemon = pipeline.process(**REFUSALS[cause](secure))
        assert daemon.popen.wait(300) == EXIT_CONFIG
        assert "READY=1" not in systemd.heard_in(0.1)
    (line,) = [line for line in daemon.log.splitlines() if " INFO " not in line]
    assert cause in line


def test_a_credential_file_logs_in_and_shows_nowhere(secure, pipeline, tmp_path, monkeypatch):
    (tmp_path / "tsmend_sasl_password").write_text(f"{PASSWORD}\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    login = secure.with_password(sasl_mechanism="PLAIN")
    del login["sasl_password"]
    with pipeline.process(**login, log_level="debug") as daemon:
        port = int(daemon.says(r"port=(\d+)")[1])
        until(lambda: daemon.check() or get(port, "/readyz")[0] == 200, "the daemon to be ready")
        assert PASSWORD not in get(port, "/metrics")[1]
    assert PASSWORD not in daemon.log


def test_a_topic_that_the_user_may_not_read_is_named(secure, pipeline, commands, capfd):
    deny(secure, ResourceType.TOPIC, pipeline.input, AclOperation.ALL)
    until(lambda: main(commands(secure.with_password())["check"]) == EXIT_CONFIG, "the rule to apply")
    assert f"may not use the topic {pipeline.input}" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("kind", "name", "operation"),
    [
        ("TOPIC", "{input}", "READ"),
        ("TOPIC", "{output}", "WRITE"),
        ("GROUP", "{group}", "READ"),
        ("TRANSACTIONAL_ID", "{group}/{input}/0", "WRITE"),
    ],
)
def test_each_right_that_the_daemon_lacks_is_named(secure, pipeline, kind, name, operation):
    name = name.format_map(vars(pipeline))
    deny(secure, ResourceType[kind], name, AclOperation[operation])
    pipeline.send([reading("s", 0)])
    with pytest.raises(SettingError, match=f"may not use the {kind.lower().replace('_', ' ')} {name}:"):
        pipeline.run(**secure.with_password())


@pytest.mark.parametrize("operation", ["ALL", "WRITE"])
def test_repairs_and_the_gauge_go_on_without_the_series_topic_which_catches_up(secure, pipeline, caplog, operation):
    deny(secure, ResourceType.TOPIC, name := f"{pipeline.output}.series", AclOperation[operation])
    pipeline.send([reading("dead", slot, a_flag=slot > 5) for slot in range(20)])
    with pipeline.thread(**secure.with_password()) as daemon:
        pipeline.drain(daemon)
        until(lambda: daemon.check() or (daemon.metric("unhealthy_series") and f"cannot use {name}" in caplog.text))
        pipeline.send([reading("dead", 20, a_flag=True)])
        pipeline.drain(daemon)
        assert (len(pipeline.read()), causes(pipeline), daemon.health.why_unready()) == (21, set(), None)
        assert daemon.metric("series_topic_failures_total") > 0 == daemon.metric("commit_failures_total")
        lift_denials(secure, name)
        until(lambda: daemon.check() or causes(pipeline) == {("dead", "a", "flagged")})
    assert caplog.text.count("a series is unhealthy") == 1


def test_a_series_topic_that_the_daemon_may_not_read_is_still_written(secure, pipeline, caplog):
    deny(secure, ResourceType.TOPIC, f"{pipeline.output}.series", AclOperation.READ)
    for sensor in ("first", "second"):
        pipeline.send([reading(sensor, slot, a_flag=slot > 5) for slot in range(20)])
        with pipeline.thread(**secure.with_password()):
            until(lambda sensor=sensor: (sensor, "a", "flagged") in causes(pipeline))
    assert "so all of it is written again" in caplog.text


def test_an_output_that_hides_its_configuration_is_learnt_from_its_refusals(secure, pipeline):
    secure.topic(4, {"max.message.bytes": 3000, **COMPACTED_BUT_NEVER_CLEANED}, pipeline.output)
    deny(secure, ResourceType.TOPIC, pipeline.output, AclOperation.DESCRIBE_CONFIGS)
    fitting = [reading("s", slot, note=NOISE[:1000]) for slot in range(6)]
    misfits = [reading("s", 6, note=NOISE[:5000]), reading("s", 7)._replace(key=None)]
    pipeline.send(fitting + misfits)
    assert pipeline.run(**secure.with_password()).metric("commit_failures_total") > 0
    assert pipeline.read() == fitting
    assert [record.value for record in pipeline.read(".rejected")] == [message.value for message in misfits]


def test_a_rotated_password_ends_the_daemon_so_that_a_restart_reads_the_new_one(secure, pipeline):
    set_password(secure, "rotated", "first")
    daemon = pipeline.process(**secure.with_password(sasl_username="rotated", sasl_password="first"))
    try:
        daemon.says("repairing")
        set_password(secure, "rotated", "second")
        secure.stop(signal.SIGTERM)  # a connection that has logged in is not asked again
        secure.start()
        assert daemon.popen.wait(120) == EXIT_FAILURE
    finally:
        daemon.stop(signal.SIGKILL)
    assert "refused the user name or password of rotated" in daemon.log.splitlines()[-1]


@pytest.mark.parametrize(
    ("settings", "error", "expected"),
    [
        (lambda k: k.with_password(sasl_mechanism="PLAIN", sasl_password=WRONG), SettingError, "refused the user"),
        (lambda k: k.with_password(sasl_mechanism="SCRAM-SHA-256"), SettingError, "does not offer sasl_mechanism"),
        (lambda k: k.with_password(ssl_ca=None), SettingError, "is not trusted"),
        (lambda k: k.with_password(brokers=k.sasl_address.replace("127.0.0.1", "localhost")), SettingError, "mismatch"),
        (lambda k: k.with_password(ssl_ca=k.folder / "server.properties"), SettingError, "ssl_ca .* not PEM"),
        (lambda k: k.with_password(brokers=k.address), BrokerError, "check security_protocol"),
        (lambda k: k.with_certificate(ssl_cert=None, ssl_key=None), (SettingError, BrokerError), "ssl_cert"),
        (lambda k: k.with_certificate(ssl_key_password=None), SettingError, "ssl_key_password"),
        (lambda k: k.with_certificate(ssl_key=k.folder / "absent"), SettingError, "absent: No such file"),
        (lambda k: k.with_certificate(brokers=k.sasl_address), BrokerError, "sasl_username"),
        (lambda k: {"brokers": k.sasl_address}, BrokerError, "check security_protocol"),
    ],
)
def test_each_mistake_names_the_setting_to_change(secure, settings, error, expected):
    with pytest.raises(error, match=expected) as caught:
        attempt(settings(secure))
    assert KEY_PASSWORD not in str(caught.value)


def test_one_live_broker_among_several_is_enough(broker):
    closed = f"127.0.0.1:{free_port()}"
    attempt({"brokers": f"{closed},{broker.address}"})
    with pytest.raises(BrokerError, match=f"cannot reach {closed}: connection refused"):
        attempt({"brokers": closed})


def test_a_broker_that_never_answers_is_given_up():
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(BrokerError, match=r"within 0\.2 s"):
        attempt({"brokers": f"127.0.0.1:{mute.getsockname()[1]}", "broker_timeout": 0.2})
