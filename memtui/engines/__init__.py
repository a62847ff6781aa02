"""The three ways to weigh memories. Each engine is a module with the functions of `Engine`."""

from memtui.engines import delta, lstsq, sigma
from memtui.engines.base import Engine
from memtui.settings import Settings

_OWN_ENGINES: dict[str, Engine] = {"lstsq": lstsq, "delta": delta}


def engine_for(settings: Settings) -> Engine:
    return sigma if settings.kind.weight else _OWN_ENGINES[settings.store]
