"""Snapshots: one file for each partition, of its state at a committed offset. Any of them may be lost.

Nothing here copies a state. Its partition waits while the arrays are written, and goes on while they reach the disk.
"""

import asyncio
import logging
import shutil
import time
import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from tsmend.atomic import atomic_path
from tsmend.engine import handover
from tsmend.errors import ModelError, SettingError
from tsmend_daemon.metrics import Metrics
from tsmend_daemon.serving.snapshot_header import Header, decode_header
from tsmend_daemon.serving.stepping import Progress, Stepper
from tsmend_daemon.settings import ServeSettings

_KEEP_UNOWNED = 86_400  # seconds for which a partition that has gone may find its snapshot again
_NAME = "state.safetensors"

Arrays = Mapping[str, NDArray[Any]]

log = logging.getLogger(__name__)


def _checksum(header: str, arrays: Arrays) -> str:
    checksum = zlib.crc32(header.encode())
    for _, array in sorted(arrays.items()):
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return str(checksum)


def _write(path: Path, header: str, arrays: Arrays, written: Callable[[], object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    for leftover in filter(Path.is_dir, path.parent.iterdir()):  # of a write that was killed
        shutil.rmtree(leftover, ignore_errors=True)
    with atomic_path(path) as scratch:
        save_file(dict(arrays), scratch, {"tsmend": header, "checksum": _checksum(header, arrays)})
        written()


def _read(path: Path) -> tuple[Header, dict[str, NDArray[Any]]]:
    try:
        with safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            header = decode_header(metadata.get("tsmend", ""))
            arrays = {name: file.get_tensor(name) for name in names}
    except (SafetensorError, msgspec.DecodeError, OSError) as error:
        raise ModelError(f"it is damaged, or of another version ({error})") from None
    if metadata.get("checksum") != _checksum(metadata["tsmend"], arrays):
        raise ModelError("it fails its checksum")
    return header, arrays


class Snapshots:
    def __init__(self, settings: ServeSettings, stepper: Stepper, metrics: Metrics) -> None:
        self._folder = settings.state_dir / f"{quote(settings.group_id, safe='')}+{settings.input_topic}"[:255]
        self._stepper = stepper
        self._outcomes = metrics.snapshots
        self._writing: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SettingError(f"cannot use state_dir {settings.state_dir}: {error.strerror}") from None

    @property
    def busy(self) -> bool:
        return self._turn.locked()

    async def save(self, partition: int, progress: Progress) -> None:
        """Returns once the state is free to move again. One snapshot is written at a time."""
        await self._turn.acquire()
        released = asyncio.Event()
        self._writing = asyncio.create_task(self._store(partition, progress, released))
        await released.wait()

    async def flush(self) -> None:
        async with self._turn:
            pass

    async def load(self, partition: int, lineage: str, earliest: int, latest: int) -> Progress | None:
        """The partition's snapshot, if it lies between these offsets. A damaged or foreign one is set aside."""
        path = self._path(partition)
        async with self._turn:
            if not await asyncio.to_thread(path.is_file):
                return None
            try:
                header, arrays = await asyncio.to_thread(_read, path)
                if header.lineage != lineage:
                    raise ModelError("it is of another topic, or of offsets that have since been reset")
                if not earliest <= header.offset <= latest:
                    return None
                progress = await self._stepper.restored(arrays, header.engine, header.offset, lineage, header.index)
            except ModelError as error:
                self._set_aside(path, error)
                return None
            except MemoryError:
                log.warning("too little memory to load a snapshot, so the log is replayed", extra={"path": path})
                return None
        self._outcomes.labels("loaded").inc()
        return progress

    def prune(self, owned: Collection[int]) -> None:
        """Removes what is left of partitions that went elsewhere long ago."""
        with suppress(OSError):
            for folder in self._folder.iterdir():
                gone = folder.name.isdecimal() and int(folder.name) not in owned
                if gone and time.time() - folder.stat().st_mtime > _KEEP_UNOWNED:
                    shutil.rmtree(folder)

    def _path(self, partition: int) -> Path:
        return self._folder / str(partition) / _NAME

    async def _store(self, partition: int, progress: Progress, released: asyncio.Event) -> None:
        written = partial(asyncio.get_running_loop().call_soon_threadsafe, released.set)
        try:
            arrays, engine = await self._stepper.call(handover.export, progress.state)
            engine |= progress.drift.export() | await self._stepper.call(lambda: self._stepper.loaded.export())
            header = msgspec.json.encode(Header(2, progress.lineage, progress.offset, progress.index, engine)).decode()
            await asyncio.to_thread(_write, self._path(partition), header, arrays, written)
        except Exception as error:  # a cache is never worth the stream
            self._outcomes.labels("failed").inc()
            log.warning("cannot write a snapshot: %s", str(error) or repr(error), extra={"partition": partition})
        else:
            self._outcomes.labels("written").inc()
        finally:
            released.set()
            self._turn.release()

    def _set_aside(self, path: Path, error: ModelError) -> None:
        self._outcomes.labels("refused").inc()
        log.warning("set a snapshot aside, and will replay the log: %s", error, extra={"path": path})
        with suppress(OSError):
            path.replace(path.with_suffix(".refused"))
