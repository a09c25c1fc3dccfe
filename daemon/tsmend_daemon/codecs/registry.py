"""A client of Confluent's schema registry API. It only reads."""

import base64
import ssl
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import msgspec

from tsmend.errors import SettingError, TsmendError
from tsmend_daemon.codecs.messages import Cause, Unreadable
from tsmend_daemon.codecs.options import WireOptions

TIMEOUT = 10
_MAX_ANSWER_BYTES = 16 << 20
_NO_SUCH_SCHEMA = (40401, 40402, 40403)


class RegistryDown(TsmendError):
    """The registry gave no usable answer. That is no fault of the message, so it must be tried again."""


class Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class Registered(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None  # none means Avro
    references: list[Reference] | None = None


class _Refusal(msgspec.Struct):
    error_code: int


class Registry:
    def __init__(self, options: WireOptions) -> None:
        self._url, self._auth = (options.registry_url or "").rstrip("/"), options.registry_auth
        try:
            self._tls = ssl.create_default_context(cafile=options.registry_ca)
        except OSError as error:
            raise SettingError(f"cannot load registry_ca from {options.registry_ca}: {error}") from None

    def schema(self, number: int) -> Registered:
        return self._get(f"schemas/ids/{number}")

    def needed_by(self, schema: Registered, seen: set[Reference] | None = None) -> list[Registered]:
        """The schemas that this one refers to, each after those that it needs itself."""
        seen = set() if seen is None else seen
        needed = []
        for reference in schema.references or ():
            if reference not in seen:
                seen.add(reference)
                other = self._get(f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}")
                needed += [*self.needed_by(other, seen), other]
        return needed

    def _get(self, path: str) -> Registered:
        try:
            request = Request(f"{self._url}/{path}")
            if self._auth:  # a redirect must not carry the password to another host
                request.add_unredirected_header(
                    "Authorization", f"Basic {base64.b64encode(self._auth.encode()).decode()}"
                )
            with urlopen(request, timeout=TIMEOUT, context=self._tls) as answer:
                return msgspec.json.decode(answer.read(_MAX_ANSWER_BYTES), type=Registered)
        except HTTPError as error:
            if _error_code(error) in _NO_SUCH_SCHEMA:
                raise Unreadable(Cause.SCHEMA, f"the registry has no {path}") from None
            setting = "registry_auth" if error.code in (401, 403) else "registry_url"
            raise RegistryDown(f"the schema registry answered {error.code} {error.reason}: check {setting}") from None
        except (OSError, HTTPException, ValueError, msgspec.MsgspecError) as error:
            raise RegistryDown(f"cannot read from the schema registry: {error}") from None


def _error_code(error: HTTPError) -> int | None:
    try:
        with error:
            return msgspec.json.decode(error.read(_MAX_ANSWER_BYTES), type=_Refusal).error_code
    except (OSError, HTTPException, msgspec.MsgspecError):
        return None
