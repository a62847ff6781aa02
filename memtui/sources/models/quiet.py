"""Keeping the libraries' warnings, bars and tracebacks off the terminal."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from memtui.errors import InputError, printable


@contextmanager
def quietly() -> Iterator[None]:
    """Puts everything back afterwards, for a program that uses Transformers itself."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        from transformers.utils import logging as bars

        for logger in map(logging.getLogger, ("transformers", "huggingface_hub", "torch")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        hook = bars.set_tqdm_hook(
            lambda make, given, named: make(*given, **named | {"disable": True})
        )
        stack.callback(bars.set_tqdm_hook, hook)
        yield


def reason(error: BaseException) -> str:
    line = str(error).strip().partition("\n")[0]
    return printable(line)[:160].rstrip(".") or type(error).__name__


@contextmanager
def refusing(what: str, fix: str) -> Iterator[None]:
    """The libraries raise errors of every type on a bad file."""
    try:
        with quietly():
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{what} ({reason(error)}); {fix}.") from None
