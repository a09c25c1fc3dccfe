"""What an operator's side has: programs, flags, an HTTP client, and systemd's end of the notify socket."""

import shutil
import socket
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from tempfile import TemporaryDirectory

import pytest


def installed(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def flags(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def get(port, path):
    """The status and the text."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


class NotifySocket:
    def __enter__(self):
        self._folder = TemporaryDirectory()  # pytest's folders can be too long for a socket's name
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(f"{self._folder.name}/notify")
        return self

    def __exit__(self, *_):
        self._socket.close()
        self._folder.cleanup()

    def environment(self, watchdog):
        return {"NOTIFY_SOCKET": self._socket.getsockname(), "WATCHDOG_USEC": str(round(watchdog * 1e6))}

    def heard_in(self, seconds):
        lines = []
        with suppress(TimeoutError):
            lines.extend(self._lines(seconds))
        return lines

    def heard_until(self, expected, timeout=180):
        """All lines up to this one."""
        lines = []
        for line in self._lines(timeout):
            lines.append(line)
            if line == expected:
                return lines
        raise TimeoutError(f"no {expected} after {lines}")

    def _lines(self, seconds):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._socket.settimeout(left)
            yield from self._socket.recv(4096).decode().splitlines()
