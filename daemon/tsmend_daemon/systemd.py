"""systemd's notification protocol, sd_notify(3). Outside systemd it does nothing."""

import os
import socket
import time
from contextlib import suppress


class Notifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watched = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._ping_every = int(os.environ.get("WATCHDOG_USEC") or 0) / 4e6 if watched else 0
        self._next_ping = 0.0

    def send(self, **fields: object) -> None:
        """A manager that has gone or is not reading must never stop the stream."""
        if not self._address:
            return
        lines = (f"{name}={' '.join(str(value).split())}" for name, value in fields.items())
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            channel.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, self._address)

    def ping(self) -> None:
        """Feeds the watchdog, at most four times in each of its periods."""
        if self._ping_every and (now := time.monotonic()) >= self._next_ping:
            self._next_ping = now + self._ping_every
            self.send(WATCHDOG=1)
