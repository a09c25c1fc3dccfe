"""Connections to brokers, and one line for each way that they fail.

A broker answers one request at a time on each connection, so every request in flight has a connection to itself.
One whose request failed or was cancelled is closed.
"""

import asyncio
import logging
import ssl
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn

from tsmend.errors import SettingError, TsmendError
from tsmend_daemon.kafka.errors import Unreachable, Unsupported
from tsmend_daemon.settings import ConnectionSettings

_MOST_IDLE_MS = 180_000  # some load balancers drop a connection without a word after four minutes
_NO_DEADLINE_MS = 2**31 - 1
_SLOW = 1.5  # seconds: longer than a healthy broker keeps a fetch waiting

# Failures are reported by whoever made the request.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


class Broker(NamedTuple):
    id: int | None  # None for an address from the settings
    host: str
    port: int

    def __str__(self) -> str:
        address = f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
        return address if self.id is None else f"broker {self.id} at {address}"


def bootstrap_brokers(settings: ConnectionSettings) -> list[Broker]:
    return [Broker(None, host, port) for host, port, _ in collect_hosts(settings.brokers, randomize=False)]


def throttle_of(response: Any) -> float:
    """The seconds for which a quota asks us to wait."""
    return float(getattr(response, "throttle_time_ms", 0)) / 1000


class Pool:
    def __init__(self, settings: ConnectionSettings) -> None:
        self._settings = settings
        self._options = _options(settings)
        self._idle: defaultdict[Broker, list[tuple[float, Any]]] = defaultdict(list)  # each with when it is free
        self._in_flight: dict[asyncio.Timeout, tuple[Broker, float]] = {}
        self._answered: set[tuple[str, int]] = set()

    async def send(self, broker: Broker, request: Any, timeout: float) -> Any:
        clock = asyncio.get_running_loop().time
        deadline, began = asyncio.timeout(timeout), clock()
        try:
            async with deadline:
                self._in_flight[deadline] = broker, began
                return await self._exchange(broker, request)
        except errors.IncompatibleBrokerVersion, NotImplementedError:
            raise Unsupported(f"{broker} does not offer Kafka's {type(request).__name__}") from None
        except (OSError, errors.KafkaError) as error:
            self._close_idle(broker)
            raise self._diagnosis(error, broker, min(timeout, round(clock() - began, 1))) from None
        finally:
            self._in_flight.pop(deadline, None)

    def keep_to(self, brokers: Collection[Broker]) -> None:
        """Gives up waiting for any broker that the cluster no longer lists. A frozen one closes no connection."""
        now = asyncio.get_running_loop().time()
        for deadline, (broker, began) in self._in_flight.items():
            if broker.id is not None and broker not in brokers and now - began > _SLOW and not deadline.expired():
                deadline.reschedule(now)

    def close(self) -> None:
        for broker in list(self._idle):
            self._close_idle(broker)

    async def _exchange(self, broker: Broker, request: Any) -> Any:
        connection = self._take(broker) or await create_conn(broker.host, broker.port, **self._options)
        try:
            response = await connection.send(request)
        except BaseException:
            connection.close()
            raise
        self._answered.add((broker.host, broker.port))
        self._idle[broker].append((asyncio.get_running_loop().time() + throttle_of(response), connection))
        return response

    def _take(self, broker: Broker) -> Any:
        """The connection last used, so that spare ones time out. The broker reads nothing on a throttled one."""
        idle, now = self._idle[broker], asyncio.get_running_loop().time()
        for place in reversed(range(len(idle))):
            if idle[place][0] <= now and (connection := idle.pop(place)[1]).connected():
                return connection
        return None

    def _close_idle(self, broker: Broker) -> None:
        for _, connection in self._idle.pop(broker, ()):
            connection.close()

    def _diagnosis(self, error: BaseException, broker: Broker, waited: float) -> TsmendError:
        if isinstance(error, errors.KafkaConnectionError) and isinstance(error.__cause__, ssl.SSLError):
            error = error.__cause__
        known = (broker.host, broker.port) in self._answered
        if refusal := _refusal(error, broker, self._settings):
            if known or (self._answered and isinstance(error, errors.SaslAuthenticationFailed)):
                # Not a SettingError, on which no supervisor would start us again.
                return TsmendError(f"{refusal}. The login worked before, and a restart reads the credentials again")
            return SettingError(refusal)
        hung_up = isinstance(error, errors.KafkaError | ssl.SSLError | ConnectionResetError)
        if hung_up:
            fault = f"{broker} closed the connection"
        elif isinstance(error, TimeoutError):
            fault = f"{broker} did not answer within {waited:g} s"
        else:
            fault = f"cannot reach {broker}: {'connection refused' if type(error) is ConnectionRefusedError else error}"
        if not known and broker.id is not None:
            return Unreachable(f"{fault}; the cluster gave this address, so check that broker's advertised.listeners")
        if not known and hung_up:
            also = ", sasl_username and ssl_cert" if self._settings.protocol == "SSL" else ""
            return Unreachable(f"{fault}: check security_protocol ({self._settings.protocol}){also}")
        return Unreachable(fault)


def _refusal(error: BaseException, broker: Broker, settings: ConnectionSettings) -> str | None:
    match error:
        case ssl.SSLCertVerificationError():
            why = error.verify_message.rstrip(".")
            return f"the certificate of {broker} is not trusted ({why}): check ssl_ca and brokers"
        case ssl.SSLError() if "CERTIFICATE" in str(error) or "UNKNOWN_CA" in str(error):
            return f"{broker} wants a client certificate that it trusts: check ssl_cert"
        case errors.SaslAuthenticationFailed():
            return f"{broker} refused the user name or password of {settings.sasl_username}"
        case errors.UnsupportedSaslMechanismError():
            return f"{broker} does not offer sasl_mechanism {settings.sasl_mechanism}"
        case errors.IllegalSaslStateError():
            return f"{broker} does not use SASL: check security_protocol"
    return None


def _options(settings: ConnectionSettings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "client_id": "tsmend",
        "request_timeout_ms": _NO_DEADLINE_MS,
        "max_idle_ms": _MOST_IDLE_MS,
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
