"""A word of explanation for the slow first run after an install."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

lazy from numba.core import event


@contextmanager
def notice_of_compiling() -> Iterator[None]:
    """Prints one line if a kernel has to be compiled, and nothing if all come from the cache."""
    say_once = cache(partial(print, "compiling the engine; only the first run takes this long", flush=True))

    class Notice(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            say_once()

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Notice()):
        yield
