"""A client of Confluent's schema registry API. It only reads, and on a thread of its own, so that no caller hangs."""

import base64
import ssl
import time
from collections.abc import Collection
from http.client import HTTPException
from threading import Thread
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import msgspec

from tsmend.errors import SettingError, TsmendError
from tsmend_daemon.codecs.messages import Cause, Unreadable
from tsmend_daemon.codecs.options import WireOptions

TIMEOUT = 10
_GRACE = 0.25  # seconds from the start of a fetch in which callers wait for it: a healthy registry needs no retry
_MAX_ANSWER_BYTES = 16 << 20
_NO_SUCH_SCHEMA = (40401, 40402, 40403)


class RegistryDown(TsmendError):
    """The registry has given no usable answer. That is no fault of the message, so it must be tried again."""


class Schema(NamedTuple):
    kind: str  # AVRO, JSON or PROTOBUF
    text: str
    references: dict[str, str]  # the texts that it refers to, by name, each after those that it needs itself


class _Reference(msgspec.Struct, frozen=True):
    name: str
    subject: str
    version: int


class _Registered(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _Refusal(msgspec.Struct):
    error_code: int


class Registry:
    """For one calling thread. A schema is named by its path, such as `schemas/ids/7`."""

    def __init__(self, options: WireOptions) -> None:
        self._url, self._auth = (options.registry_url or "").rstrip("/"), options.registry_auth
        try:
            self._tls = ssl.create_default_context(cafile=options.registry_ca)
        except OSError as error:
            raise SettingError(f"cannot load registry_ca from {options.registry_ca}: {error}") from None
        self._answers: dict[str, Schema | Unreadable] = {}  # kept until they are taken
        self._failures: dict[str, RegistryDown] = {}
        self._thread: Thread | None = None
        self._patience = 0.0

    def take(self, paths: Collection[str], *, wait: bool) -> dict[str, Schema | Unreadable]:
        """Each schema, or why the registry has none. Raises RegistryDown unless all the answers are there."""
        while lacking := [path for path in paths if path not in self._answers]:
            is_busy = self._thread is not None and self._thread.is_alive()
            for path in self._failures.keys() & lacking if not is_busy else ():
                raise self._failures.pop(path)
            if not (self._thread and is_busy):
                self._thread = Thread(target=self._fetch, args=(lacking,), name="registry", daemon=True)
                self._patience = time.monotonic() + _GRACE
                self._thread.start()
            self._thread.join(None if wait else max(self._patience - time.monotonic(), 0))
            if self._thread.is_alive():
                raise RegistryDown(f"the schema registry has not yet answered for {lacking[0]}")
        return {path: self._answers.pop(path) for path in paths}

    def _fetch(self, paths: list[str]) -> None:
        for path in paths:
            try:
                found = self._get(path)
                self._answers[path] = Schema(found.schema_type or "AVRO", found.schema, self._needed_by(found))
            except Unreadable as fault:
                self._answers[path] = fault.with_traceback(None)
            except Exception as error:  # the caller must hear of it, whatever it is
                down = isinstance(error, RegistryDown)
                self._failures[path] = RegistryDown(
                    str(error) if down else f"cannot read from the schema registry: {error}"
                )
                return

    def _needed_by(self, schema: _Registered, seen: set[_Reference] | None = None) -> dict[str, str]:
        seen = set() if seen is None else seen
        needed: dict[str, str] = {}
        for reference in schema.references or ():
            if reference not in seen:
                seen.add(reference)
                other = self._get(f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}")
                needed |= self._needed_by(other, seen) | {reference.name: other.schema}
        return needed

    def _get(self, path: str) -> _Registered:
        request = Request(f"{self._url}/{path}")
        if self._auth:  # a redirect must not carry the password to another host
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(self._auth.encode()).decode()}")
        try:
            with urlopen(request, timeout=TIMEOUT, context=self._tls) as answer:
                return msgspec.json.decode(answer.read(_MAX_ANSWER_BYTES), type=_Registered)
        except HTTPError as error:
            if _error_code(error) in _NO_SUCH_SCHEMA:
                raise Unreadable(Cause.SCHEMA, f"the registry has no {path}") from None
            setting = "registry_auth" if error.code in (401, 403) else "registry_url"
            raise RegistryDown(f"the schema registry answered {error.code} {error.reason}: check {setting}") from None


def _error_code(error: HTTPError) -> int | None:
    try:
        with error:
            return msgspec.json.decode(error.read(_MAX_ANSWER_BYTES), type=_Refusal).error_code
    except OSError, HTTPException, msgspec.MsgspecError:
        return None
