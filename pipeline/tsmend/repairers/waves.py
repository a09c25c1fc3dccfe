"""Runs the networks on the scan's rows: the generator in waves, the reviser in one pass."""

import copy
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tsmend.errors import SettingError
from tsmend.features.table import generator_width, reviser_width
from tsmend.kernels import Floats, Records
from tsmend.repairers.networks import Generator, Guess, MixtureHead, Networks, Reviser
from tsmend.repairers.points import FINAL, LIVE, Output
from tsmend.repairs import Method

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


def methods_of(head: MixtureHead, simple: Method) -> NDArray[np.uint8]:
    """Each adapter's method in each band: whichever has the largest share of its blend."""
    blend = head.blend.cpu().numpy()
    shares = np.dstack([blend, 1 - blend.sum(2)])
    methods: NDArray[np.uint8] = np.array([Method.GENERATOR, Method.REGRESSION, simple], np.uint8)[shares.argmax(2)]
    return methods


class Runner:
    """The networks on their device. After a GPU error the same work is done on the CPU, and so is all that follows."""

    def __init__(self, networks: Networks, device: str) -> None:
        self.device, self.failures = choose_device(device), 0
        self._cpu = networks
        self._gpu = None if self.device.type == "cpu" else copy.deepcopy(networks).to(self.device)
        self._gpu_from = _GPU_FROM if device == "auto" else 0
        self._live_width = generator_width(networks.generator.sizes.siblings)
        self._methods = {
            LIVE: methods_of(networks.generator.head, Method.HOLD),
            FINAL: methods_of(networks.reviser.head, Method.LINEAR),
        }

    def run(self, output: Output, carries: Sequence[Floats]) -> None:
        """Gives every waiting point its value. `carries` has each partition's generator states."""
        points = output.points[: output.counts["points"]]
        for needs, count in ((LIVE, output.counts["live"]), (FINAL, output.counts["final"])):
            if count:
                chosen = np.flatnonzero(points["needs"] == needs)
                value, width, band = self._attempt(output, chosen, needs, carries)
                unit = points["unit"][chosen]
                points["value"][chosen] += value * unit
                points["width"][chosen] = np.maximum(width * unit, points["width"][chosen])
                points["method"][chosen] = self._methods[needs][points["adapter"][chosen], band.astype(np.int64)]

    def _attempt(self, output: Output, chosen: NDArray[np.int64], needs: int, carries: Sequence[Floats]) -> Floats:
        def on(networks: Networks) -> Floats:
            with torch.inference_mode():
                return (
                    self._live(networks, output, chosen, carries) if needs == LIVE else _final(networks, output, chosen)
                )

        if self._gpu is not None and len(chosen) >= self._gpu_from:
            try:
                return on(self._gpu)
            except RuntimeError as error:
                log.error("the GPU failed, so repairs go on on the CPU: %s", " ".join(str(error).split()))
                self._gpu, self.device, self.failures = None, torch.device("cpu"), self.failures + 1
        return on(self._cpu)

    def _live(self, networks: Networks, output: Output, chosen: NDArray[np.int64], carries: Sequence[Floats]) -> Floats:
        generator, points, lanes = networks.generator, output.points, output.lanes[: output.counts["lanes"]]
        packing = pack(points["lane"][chosen], points["wave"][chosen], lanes["length"])
        fresh = lanes["fresh"][packing.runs]
        carry = np.zeros((len(lanes), generator.carry), np.float32)
        for array, places, held in _homes(lanes, packing.runs, ~fresh, carries):
            carry[places] = array[held]
        rows, adapter, carried, starts, windows = _send(
            networks,
            output.live["row"][packing.points, : self._live_width],
            points["adapter"][chosen[packing.points]].astype(np.int64),
            carry,
            np.flatnonzero(fresh),
            lanes["window"][packing.runs[fresh]],
        )
        guess, carried = generator(rows, adapter, packing.waves, carried, starts, windows)
        out = np.empty((3, len(chosen)), np.float32)
        out[:, packing.points], carry = _delivered(generator, guess, rows, adapter).cpu().numpy(), carried.cpu().numpy()
        for array, places, held in _homes(lanes, packing.runs, lanes["kept"][packing.runs], carries):
            array[held] = carry[places]
        return out


def _delivered(network: Generator | Reviser, guess: Guess, rows: Tensor, adapter: Tensor) -> Tensor:
    """Each point's value, half its interval, and its band."""
    band = network.band(rows)
    return torch.stack([*network.head.deliver(guess, network.linear_candidates(rows), adapter, band), band])


def _homes(
    lanes: Records, order: NDArray[np.int64], wanted: NDArray[np.bool_], carries: Sequence[Floats]
) -> list[tuple[Floats, NDArray[np.int64], NDArray[Any]]]:
    """For each partition: its array of states, the wanted runs' places in `order`, and their rows in that array."""
    places = np.flatnonzero(wanted)
    part, row = (lanes[name][order[places]] for name in ("part", "row"))
    groups = [(number, part == number) for number in np.unique(part).tolist()]
    return [(carries[number], places[own], row[own]) for number, own in groups]


def _send(networks: Networks, *arrays: NDArray[Any]) -> list[Tensor]:
    device = networks.generator.head.blend.device
    return [torch.from_numpy(array).to(device) for array in arrays]


def _final(networks: Networks, output: Output, chosen: NDArray[np.int64]) -> Floats:
    reviser, parts = networks.reviser, []
    all_rows, adapters = _send(
        networks,
        output.final["row"][: len(chosen), : reviser_width(reviser.sizes.siblings)],
        output.points["adapter"][chosen].astype(np.int64),
    )
    size = len(chosen) if all_rows.is_cuda else _CHUNK
    for rows, adapter in zip(all_rows.split(size), adapters.split(size), strict=True):
        parts.append(_delivered(reviser, reviser(rows, adapter), rows, adapter))
    return torch.cat(parts, 1).cpu().numpy()
