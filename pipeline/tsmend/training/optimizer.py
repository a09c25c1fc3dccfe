"""AdamW in the eigenbasis of each layer's inputs: the one-sided form of SOAP (Vyas and others, 2024).

The networks' inputs are many near copies of each other, and what matters is their small differences. Adam scales each
input by itself, so it learns those slowly. In this basis they are inputs of their own.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_FIRST, _SECOND, _GRAM = 0.9, 0.98, 0.96  # how slowly each average forgets
_NARROWEST = 16  # a narrower matrix is left to plain Adam
_TURN_EVERY, _SETTLED = 20, 200  # steps; once it has settled, the basis is turned half as often


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weights in group["params"]:
                state = self.state[weights]
                steps = int(state.setdefault("step", torch.zeros(())).add_(1))
                size = group["lr"] * (1 - _SECOND**steps) ** 0.5 / (1 - _FIRST**steps)
                direction = _direction(weights.grad, state, steps)
                weights.mul_(1 - group["lr"] * group["decay"]).add_(direction, alpha=-size)


def _direction(gradient: Tensor, state: dict[str, Tensor], steps: int) -> Tensor:
    if steps == 1:
        state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
    mean, turned = state["mean"].lerp_(gradient, 1 - _FIRST), gradient.ndim == 2 and min(gradient.shape) >= _NARROWEST
    if turned:
        _follow_basis(gradient, state, steps)
        gradient, mean = gradient @ state["basis"], mean @ state["basis"]
    direction = mean / (state["square"].mul_(_SECOND).addcmul_(gradient, gradient, value=1 - _SECOND).sqrt() + 1e-9)
    return direction @ state["basis"].T if turned else direction


def _follow_basis(gradient: Tensor, state: dict[str, Tensor], steps: int) -> None:
    """After the first step, one round of power iteration is enough. The largest direction stays first."""
    if steps == 1:
        state["gram"] = gradient.T @ gradient
        state["basis"] = torch.linalg.eigh(state["gram"].double())[1].flip(1).float().contiguous()
    elif steps % 2 == 0:
        state["gram"].addmm_(gradient.T, gradient, beta=_GRAM)
    if steps % (_TURN_EVERY * (1 + (steps > _SETTLED))) == 0:
        moved = state["gram"] @ state["basis"]
        order = (state["basis"] * moved).sum(0).argsort(descending=True, stable=True)
        state["square"], state["basis"] = state["square"][:, order], torch.linalg.qr(moved[:, order])[0].contiguous()
