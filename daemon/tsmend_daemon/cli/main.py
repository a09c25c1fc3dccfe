"""The `tsmend` command. A command's module is imported only when that command runs."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from cyclopts import App, CycloptsError, UnusedCliTokensError

from tsmend.errors import ModelError, SettingError, TsmendError

EXIT_FAILURE = 1
EXIT_CONFIG = 78  # EX_CONFIG: the systemd unit does not restart on it
EXIT_INTERRUPTED = 130

COMMANDS = {
    "demo": "Repair a stream of bundled data on an embedded broker.",
    "train": "Train a model on a history file.",
    "repair": "Repair a file.",
    "evaluate": "Compare repair methods on a history file.",
    "serve": "Repair a Kafka topic as it flows.",
    "check": "Try the settings of serve, and write nothing.",
    "status": "List the series that are unhealthy now.",
    "replay": "Send a file to a topic.",
    "export": "Save a topic as a history file.",
}


def _app(arguments: list[str]) -> App:
    """The list of commands shows their summaries; a command's own help is its docstring."""
    app = App(name="tsmend", help="Repairs faulty sensor readings.", version=lambda: version("tsmend"))
    for name, summary in COMMANDS.items():
        app.command(f"tsmend_daemon.cli.{name}:{name}", name=name, help=None if arguments[:1] == [name] else summary)
    return app


def _fail(error: Exception, status: int) -> int:
    print("tsmend:", *str(error).split(), file=sys.stderr)
    return status


@contextmanager
def _unwinding_on(number: signal.Signals) -> Iterator[None]:
    """The signal ends a command as Ctrl-C does, so that its temporary files are removed. `serve` sets its own."""
    stopped = False

    def stop(*_: object) -> None:
        nonlocal stopped
        stopped = True
        signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    if (before := signal.getsignal(number)) == signal.SIG_DFL:  # under nohup it is ignored, and stays so
        signal.signal(number, stop)
    try:
        yield
    finally:
        signal.signal(number, before)
        if stopped:  # whatever error a library has made of the interrupt
            sys.exit(128 + number)


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        command, bound, _ = _app(arguments).parse_args(arguments, print_error=False, exit_on_error=False)
        with _unwinding_on(signal.SIGTERM), _unwinding_on(signal.SIGHUP):
            command(*bound.args, **bound.kwargs)
    except UnusedCliTokensError as error:
        if any(word.startswith("--") and ("password" in word or "auth" in word) for word in arguments):
            return _fail(SettingError("a word belongs to no flag: quote a secret that has spaces in it"), EXIT_CONFIG)
        return _fail(error, EXIT_CONFIG)
    except (CycloptsError, SettingError, ModelError) as error:
        return _fail(error, EXIT_CONFIG)
    except (TsmendError, OSError) as error:
        return _fail(error, EXIT_FAILURE)
    except MemoryError:
        return _fail(MemoryError("out of memory"), EXIT_FAILURE)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return 0
