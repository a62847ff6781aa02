"""Make some of a model's modules compute something else for a while."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


@contextmanager
def replacing(
    modules: Sequence[Any], forward: Callable[[Any], Callable[..., Any]]
) -> Iterator[None]:
    """Within the block, each module computes with the function `forward(module)`."""
    for module in modules:
        module.forward = forward(module)
    try:
        yield
    finally:
        for module in modules:
            del module.forward
