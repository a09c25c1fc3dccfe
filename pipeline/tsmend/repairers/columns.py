"""The columns of the scan's rows, as the networks read them."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from tsmend.features.table import OUTLOOK, OUTLOOK_PARTS, RAW, Context, Estimate, Evidence, Feature


def stretch_of(group: type[Feature], tag: str) -> slice:
    """The features that have a tag, where those lie side by side."""
    found = group.tagged(tag)
    return slice(found[0], found[-1] + 1)


@cache
def index_of(columns: tuple[int, ...], device: torch.device) -> Tensor:
    """It is made once, since a CUDA graph cannot capture the copy from the host."""
    with torch.inference_mode(False):
        return torch.tensor(columns, device=device)


def without_raw(features: Tensor, group: type[Feature]) -> Tensor:
    return features.index_fill(1, index_of(tuple(group.tagged(RAW)), features.device), 0)


class Scales(NamedTuple):
    """(N, 1): what candidates are divided by, to set them against the recent step and against the series' spread."""

    step: Tensor
    spread: Tensor

    @classmethod
    def of(cls, context: Tensor) -> Scales:
        step, spread = context[:, Context.STEP, None], context[:, Context.SPREAD, None]
        return cls((2 * step).clamp(min=1e-6), spread.clamp(min=1e-6) / 2)

    def both(self, candidates: Tensor) -> list[Tensor]:
        return [candidates / self.step, candidates / self.spread]


class Outlook(NamedTuple):
    """The last part of some rows."""

    evidence: Tensor
    misfits: Tensor
    candidates: Tensor
    estimates: Tensor
    end: Tensor  # empty in a live row

    @classmethod
    def of(cls, columns: Tensor, raw_values: bool) -> Outlook:
        found = cls(*columns.split_with_sizes([*OUTLOOK_PARTS, columns.shape[1] - OUTLOOK], 1))
        if raw_values:
            return found
        evidence, estimates = without_raw(found.evidence, Evidence), without_raw(found.estimates, Estimate)
        return found._replace(evidence=evidence, misfits=0 * found.misfits, estimates=estimates)

    def inputs(self, scales: Scales, raw_values: bool) -> list[Tensor]:
        """The other estimates are read as their differences from the expected value."""
        expected, others = self.estimates[:, : Estimate.EXPECTED + 1], self.estimates[:, Estimate.EXPECTED + 1 :]
        values = torch.cat([self.candidates, expected, others - expected if raw_values else others, self.end], 1)
        return [self.evidence, self.misfits, *scales.both(values)]
