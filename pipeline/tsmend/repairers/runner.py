"""Turns the scan's rows into values. Each pass goes to the GPU or to the CPU, and to the CPU if the GPU fails."""

import logging
import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from tsmend.features.table import generator_width, reviser_width
from tsmend.kernels import Floats
from tsmend.repairers.devices import choose_device
from tsmend.repairers.layers import MixtureHead
from tsmend.repairers.networks import Networks
from tsmend.repairers.passes import Backend, Carries, FinalPass, LivePass, Pass, Rows
from tsmend.repairers.points import FINAL, LIVE, Output
from tsmend.repairers.tiles import MOST_RUNS, Tiled
from tsmend.repairers.trial import Trial, threshold, try_out
from tsmend.repairers.waves import Eager
from tsmend.repairs import Method

log = logging.getLogger(__name__)


def methods_of(head: MixtureHead, simple: Method) -> NDArray[np.uint8]:
    """Each adapter's method in each band: whichever has the largest share of its blend."""
    blend = head.blend.cpu().numpy()
    shares = np.dstack([blend, 1 - blend.sum(2)])
    methods: NDArray[np.uint8] = np.array([Method.GENERATOR, Method.REGRESSION, simple], np.uint8)[shares.argmax(2)]
    return methods


class Runner:
    """A GPU is used once it has passed its trial. After it fails, the CPU does that pass and all that follow."""

    def __init__(self, networks: Networks, device: str) -> None:
        self.device, self.failures = choose_device(device), 0
        self.trial: Trial | None = None
        self.failure = ""  # why the GPU is not used
        self._cpu, self._siblings = Eager(networks), networks.generator.sizes.siblings
        self._gpu: Backend | None = None
        self._live_from = self._final_from = 0.0  # points in a pass
        self._methods = {
            LIVE: methods_of(networks.generator.head, Method.HOLD),
            FINAL: methods_of(networks.reviser.head, Method.LINEAR),
        }
        if self.device.type != "cpu":
            self._start_gpu(networks, only_if_quicker=device == "auto")

    def _start_gpu(self, networks: Networks, only_if_quicker: bool) -> None:
        try:
            self._gpu = Tiled(networks, self.device)
            self.trial = try_out(networks, self._cpu, self._gpu)
        except Exception as error:  # torch has no one type for a GPU that is full, too old or badly installed
            self._fail(error)
            return
        if only_if_quicker:
            self._live_from, self._final_from = threshold(self.trial.live), threshold(self.trial.final)
        if self._live_from == self._final_from == math.inf:
            log.info("the GPU is no quicker than the CPU, so repairs are made on the CPU")
            self._gpu, self.device = None, torch.device("cpu")

    def _fail(self, error: Exception) -> None:
        self.failure = str(error).strip().partition("\n")[0] or type(error).__name__
        log.error("the GPU failed, so repairs go on on the CPU: %s", self.failure)
        self._gpu, self.device, self.failures = None, torch.device("cpu"), self.failures + 1

    def run(self, output: Output, carries: Sequence[Carries]) -> None:
        """Gives every waiting point its value. `carries` has each partition's generator states."""
        points = output.points[: output.counts["points"]]
        for needs, count in ((LIVE, output.counts["live"]), (FINAL, output.counts["final"])):
            if count:
                chosen = np.flatnonzero(points["needs"] == needs)
                work = self._pass_of(output, needs, chosen, carries)
                (value, width, band), unit = self._attempt(work).T, points["unit"][chosen]
                points["value"][chosen] += value * unit
                points["width"][chosen] = np.maximum(width * unit, points["width"][chosen])
                points["method"][chosen] = self._methods[needs][work.adapter, band.astype(np.int64)]

    def _pass_of(self, output: Output, needs: int, chosen: Rows, carries: Sequence[Carries]) -> Pass:
        points, adapter = output.points, output.points["adapter"][chosen].astype(np.int64)
        if needs == FINAL:
            return FinalPass(output.final["row"][: len(chosen), : reviser_width(self._siblings)], adapter)
        rows = output.live["row"][: len(chosen), : generator_width(self._siblings)]
        lanes = output.lanes[: output.counts["lanes"]]
        return LivePass(rows, adapter, points["lane"][chosen], points["wave"][chosen], lanes, carries)

    def _attempt(self, work: Pass) -> Floats:
        if self._gpu is not None and self._suits_gpu(work):
            try:
                return self._gpu.run(work)
            except RuntimeError as error:
                self._fail(error)
        return self._cpu.run(work)

    def _suits_gpu(self, work: Pass) -> bool:
        if isinstance(work, FinalPass):
            return len(work.rows) >= self._final_from
        return len(work.rows) >= self._live_from and len(work.lanes) <= MOST_RUNS
