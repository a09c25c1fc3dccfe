"""Reaching Kafka: the clients' options, and one line for each way that it fails."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from tsmend.errors import SettingError, TsmendError
from tsmend_daemon.settings import ConnectionSettings

_RESOURCES = {
    errors.TopicAuthorizationFailedError: "topic",
    errors.GroupAuthorizationFailedError: "group",
    errors.TransactionalIdAuthorizationFailed: "transactional id",
    errors.ClusterAuthorizationFailedError: "cluster",
}
REFUSALS = tuple(_RESOURCES)

# aiokafka logs each retry as an error; commands report the outcome themselves.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


class BrokerError(TsmendError):
    """Kafka is not answering as it should. Trying again later may help."""


def client_options(settings: ConnectionSettings) -> dict[str, Any]:
    """Keyword arguments for aiokafka's consumer, producer and admin client."""
    options: dict[str, Any] = {
        "bootstrap_servers": settings.brokers,
        "client_id": "tsmend",
        "request_timeout_ms": round(settings.broker_timeout * 1000),
        "security_protocol": settings.protocol,
    }
    if settings.protocol.endswith("SSL"):
        options["ssl_context"] = _tls_context(settings)
    if settings.sasl_password:
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = settings.sasl_password.get_secret_value()
    return options


def _tls_context(settings: ConnectionSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ssl_ca)
    except OSError as error:
        raise SettingError(f"cannot load ssl_ca from {settings.ssl_ca}: {_file_fault(error)}") from None
    if settings.ssl_cert:
        # With no password at all, OpenSSL would wait for one at the terminal.
        password = settings.ssl_key_password.get_secret_value() if settings.ssl_key_password else ""
        try:
            context.load_cert_chain(settings.ssl_cert, settings.ssl_key, password)
        except OSError as error:
            fault = _file_fault(error, ", the key is not the certificate's, or ssl_key_password is wrong")
            key = settings.ssl_key or settings.ssl_cert
            raise SettingError(f"cannot load ssl_cert {settings.ssl_cert} with the key in {key}: {fault}") from None
    return context


def _file_fault(error: OSError, other_causes: str = "") -> str | None:
    return f"it is not PEM{other_causes}" if isinstance(error, ssl.SSLError) else error.strerror


async def reach(settings: ConnectionSettings) -> None:
    """Returns once a broker has let us in. Call it first: aiokafka's clients hide why they cannot start.

    Raises SettingError for a refused password or certificate, and BrokerError where waiting may help.
    """
    options = client_options(settings)
    failures = []
    for host, port, _ in collect_hosts(options.pop("bootstrap_servers"), randomize=False):
        try:
            return await _greet(host, port, options)
        except (OSError, errors.KafkaError) as error:
            failures.append(_diagnosis(error, f"{host}:{port}", settings))
    raise next((failure for failure in failures if isinstance(failure, SettingError)), failures[0])


async def _greet(host: str, port: int, options: dict[str, Any]) -> None:
    """A broker that wants SASL hangs up only at the first real request."""
    connection = await create_conn(host, port, **options)
    try:
        await connection.send(MetadataRequest([]))
    finally:
        connection.close()


def _diagnosis(error: BaseException, broker: str, settings: ConnectionSettings) -> TsmendError:
    if isinstance(error, errors.KafkaConnectionError) and isinstance(error.__cause__, ssl.SSLError):
        error = error.__cause__
    match error:
        case ssl.SSLCertVerificationError():
            why = error.verify_message.rstrip(".")
            return SettingError(f"the certificate of {broker} is not trusted ({why}): check ssl_ca and brokers")
        case ssl.SSLError() if "CERTIFICATE" in str(error) or "UNKNOWN_CA" in str(error):
            return SettingError(f"{broker} wants a client certificate that it trusts: check ssl_cert")
        case errors.SaslAuthenticationFailed():
            return SettingError(f"{broker} refused the user name or password of {settings.sasl_username}")
        case errors.UnsupportedSaslMechanismError():
            return SettingError(f"{broker} does not offer sasl_mechanism {settings.sasl_mechanism}")
        case errors.IllegalSaslStateError():
            return SettingError(f"{broker} does not use SASL: check security_protocol")
        case TimeoutError():
            return BrokerError(f"{broker} did not answer within {settings.broker_timeout:g} s")
        case errors.KafkaError() | ssl.SSLError() | ConnectionResetError():
            also = ", sasl_username and ssl_cert" if settings.protocol == "SSL" else ""
            return BrokerError(f"{broker} closed the connection: check security_protocol ({settings.protocol}){also}")
        case ConnectionRefusedError():
            return BrokerError(f"cannot reach {broker}: connection refused")
    return BrokerError(f"cannot reach {broker}: {error}")


@contextmanager
def explained() -> Iterator[None]:
    """Turns aiokafka's errors into ours."""
    try:
        yield
    except REFUSALS as error:
        resource = " ".join([_RESOURCES[type(error)], *map(str, error.args)])
        raise SettingError(f"this user may not use the {resource}: check Kafka's ACLs") from None
    except errors.KafkaError as error:
        raise BrokerError(f"Kafka failed: {error}") from None
