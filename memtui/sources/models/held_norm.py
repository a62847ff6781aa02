"""A norm whose divisor is held at its value in the run, which makes it linear."""

from typing import Any

import torch
from torch import Tensor


def _centred(vectors: Tensor) -> Tensor:
    return vectors - vectors.mean(-1, keepdim=True)


def _probe(norm: Any, like: Tensor) -> tuple[Tensor, Tensor, bool]:
    """Its gains, up to one factor; its offsets; and whether it subtracts the mean.

    Families write these in many ways, such as 1 + weight, so they are measured and not read.
    """
    signs = like.new_ones(like.shape[-1])
    signs[1::2] = -1
    offsets, plain, shifted = norm(torch.stack([0 * signs, signs, signs + 1])[None])[0].float()
    gains = (plain - offsets) * signs
    return gains, offsets, bool((shifted - plain).norm() < 0.1 * gains.norm())


class _Held(torch.autograd.Function):  # type: ignore[misc]  # mypy skips PyTorch
    """It keeps the norm's real output. Only the gradient is that of the linear map."""

    @staticmethod
    def forward(context: Any, given: Tensor, _bias: Tensor | None, made: Tensor, norm: Any) -> Any:
        context.run = norm, given.detach(), made
        return made.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        norm, given, made = context.run
        with torch.no_grad():
            gains, offsets, is_centred = _probe(norm, given)
            undivided = gains * (_centred(given.float()) if is_centred else given.float())
            fitted = ((made - offsets) * undivided).sum(-1, True) / undivided.square().sum(-1, True)
        back = gradient * gains * fitted.nan_to_num(0)  # a block that is all silenced gives 0 / 0
        of_bias = gradient.flatten(0, -2).sum(0) if context.needs_input_grad[1] else None
        return _centred(back) if is_centred else back, of_bias, None, None


def hold(norm: Any, arguments: tuple[Any, ...], made: Any) -> Any:
    """A forward hook."""
    if not (arguments and arguments[0].requires_grad):
        return made
    return _Held.apply(arguments[0], getattr(norm, "bias", None), made.detach(), norm)
