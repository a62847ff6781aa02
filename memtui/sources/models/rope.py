"""LongRoPE, as in Phi-3: one set of frequencies for short contexts, and another for long ones.

Transformers chooses by the input's length. A server chooses once, by the context that it serves.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor


@contextmanager
def frequencies_for(body: Any, context: int | None) -> Iterator[None]:
    """Within the block, make LongRoPE choose its frequencies as for `context` tokens, if given."""

    def add_last_position(_: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        named = dict(zip(("x", "position_ids"), arguments, strict=False)) | named
        positions = named["position_ids"]
        last = torch.full_like(positions[..., :1], (context or 1) - 1)
        return (), named | {"position_ids": torch.cat([positions, last], -1)}

    def drop_last_position(_: Any, __: Any, made: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(each[..., :-1, :] for each in made)

    with ExitStack() as hooks:
        for part in body.modules() if context else ():
            if getattr(part, "rope_type", None) == "longrope":
                before = part.register_forward_pre_hook(add_last_position, with_kwargs=True)
                hooks.enter_context(before)
                hooks.enter_context(part.register_forward_hook(drop_last_position))
        yield
