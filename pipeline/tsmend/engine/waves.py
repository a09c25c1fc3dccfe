"""Runs the networks on the scan's rows: the generator in waves, the reviser in one pass."""

import copy
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsmend.engine.work import FINAL, LIVE, Work
from tsmend.errors import SettingError
from tsmend.model.model import Model, Networks
from tsmend.model.networks import Weigher
from tsmend.repairs import Method
from tsmend.windows.kernels import Floats, Records

log = logging.getLogger(__name__)

_CHUNK = 1024  # rows that the reviser takes at once on the CPU, so that its layers stay in cache
_GPU_FROM = 2048  # points in a pass below which `auto` stays on the CPU, where a wave starts sooner


def choose_device(name: str) -> torch.device:
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise SettingError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SettingError(f"device {name} was asked for, but torch finds no such GPU")
    return device


class Packing(NamedTuple):
    """Points of several runs, ordered wave after wave with the longest run first."""

    points: NDArray[np.int64]
    runs: NDArray[np.int64]
    waves: list[int]


def pack(run: NDArray[Any], wave: NDArray[Any], lengths: NDArray[Any]) -> Packing:
    runs = np.argsort(-lengths, kind="stable")
    rank = np.empty_like(runs)
    rank[runs] = np.arange(len(runs))
    waves = np.bincount(wave)
    points = np.empty(len(run), np.int64)
    points[(np.cumsum(waves) - waves)[wave] + rank[run]] = np.arange(len(run))
    return Packing(points, runs, waves.tolist())


def methods_of(weigher: Weigher, simple: Method) -> NDArray[np.uint8]:
    """Each channel's method: whichever has the largest share of its blend."""
    blend = weigher.blend.cpu().numpy()
    shares = np.column_stack([blend, 1 - blend.sum(1)])
    methods: NDArray[np.uint8] = np.array([Method.GENERATOR, Method.REGRESSION, simple], np.uint8)[shares.argmax(1)]
    return methods


class Runner:
    """The networks on their device. After a GPU error the same work is done on the CPU, and so is all that follows."""

    def __init__(self, model: Model, device: str) -> None:
        self.device, self.failures = choose_device(device), 0
        self._cpu = model.networks
        self._gpu = None if self.device.type == "cpu" else copy.deepcopy(model.networks).to(self.device)
        self._gpu_from = _GPU_FROM if device == "auto" else 0
        self._spread = model.facts["spread"].copy()
        self._live_width = model.settings.sizes.facts + model.settings.sizes.terms
        self._methods = {
            LIVE: methods_of(model.networks.generator.weigher, Method.HOLD),
            FINAL: methods_of(model.networks.reviser.weigher, Method.LINEAR),
        }

    def run(self, work: Work, carries: Sequence[Floats]) -> None:
        """Gives every waiting point its value. `carries` has each partition's generator states."""
        points = work.points[: work.desk["points"]]
        for needs, count in ((LIVE, work.desk["live"]), (FINAL, work.desk["final"])):
            if count:
                chosen = np.flatnonzero(points["needs"] == needs)
                value, width = self._attempt(work, chosen, needs, carries)
                channel = points["channel"][chosen]
                points["value"][chosen] += value * self._spread[channel]
                points["width"][chosen] = width * self._spread[channel]
                points["method"][chosen] = self._methods[needs][channel]

    def _attempt(self, work: Work, chosen: NDArray[np.int64], needs: int, carries: Sequence[Floats]) -> Floats:
        def on(networks: Networks) -> Floats:
            with torch.inference_mode():
                return self._live(networks, work, chosen, carries) if needs == LIVE else _final(networks, work, chosen)

        if self._gpu is not None and len(chosen) >= self._gpu_from:
            try:
                return on(self._gpu)
            except RuntimeError as error:
                log.error("the GPU failed, so repairs go on on the CPU: %s", " ".join(str(error).split()))
                self._gpu, self.device, self.failures = None, torch.device("cpu"), self.failures + 1
        return on(self._cpu)

    def _live(self, networks: Networks, work: Work, chosen: NDArray[np.int64], carries: Sequence[Floats]) -> Floats:
        generator, points, lanes = networks.generator, work.points, work.lanes[: work.desk["lanes"]]
        packing = pack(points["lane"][chosen], points["wave"][chosen], lanes["length"])
        fresh = lanes["fresh"][packing.runs]
        carry = np.zeros((len(lanes), generator.carry), np.float32)
        for array, places, cells in _homes(lanes, packing.runs, ~fresh, carries):
            carry[places] = array[cells]
        rows, channel, carried, starts, windows = _send(
            networks,
            work.live["row"][packing.points, : self._live_width],
            points["channel"][chosen[packing.points]].astype(np.int64),
            carry,
            np.flatnonzero(fresh),
            lanes["window"][packing.runs[fresh]],
        )
        guess, carried = generator(rows, channel, packing.waves, carried, starts, windows)
        delivered = generator.weigher.deliver(guess, generator.linear_terms(rows), channel, generator.age(rows))
        out = np.empty((2, len(chosen)), np.float32)
        out[:, packing.points], carry = torch.stack(delivered).cpu().numpy(), carried.cpu().numpy()
        for array, places, cells in _homes(lanes, packing.runs, lanes["kept"][packing.runs], carries):
            array[cells] = carry[places]
        return out


def _homes(
    lanes: Records, order: NDArray[np.int64], wanted: NDArray[np.bool_], carries: Sequence[Floats]
) -> list[tuple[Floats, NDArray[np.int64], tuple[NDArray[Any], NDArray[Any]]]]:
    """For each partition: its array of states, the wanted runs' places in `order`, and their cells in that array."""
    places = np.flatnonzero(wanted)
    part, row, channel = (lanes[name][order[places]] for name in ("part", "row", "channel"))
    groups = [(number, part == number) for number in np.unique(part).tolist()]
    return [(carries[number], places[own], (row[own], channel[own])) for number, own in groups]


def _send(networks: Networks, *arrays: NDArray[Any]) -> list[Tensor]:
    device = networks.generator.weigher.blend.device
    return [torch.from_numpy(array).to(device) for array in arrays]


def _final(networks: Networks, work: Work, chosen: NDArray[np.int64]) -> Floats:
    reviser, parts = networks.reviser, []
    all_rows, channels = _send(
        networks, work.final["row"][: len(chosen)], work.points["channel"][chosen].astype(np.int64)
    )
    size = len(chosen) if all_rows.is_cuda else _CHUNK
    for rows, channel in zip(all_rows.split(size), channels.split(size), strict=True):
        delivered = reviser.weigher.deliver(
            reviser(rows, channel), reviser.linear_terms(rows), channel, reviser.age(rows)
        )
        parts.append(torch.stack(delivered))
    return torch.cat(parts, 1).cpu().numpy()
