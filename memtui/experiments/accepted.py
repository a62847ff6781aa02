"""The options that each command takes, and the function of the same name."""

from memtui.experiments.settings import OPTIONS
from memtui.options.parsing import Real
from memtui.sources.recipe import ROUNDING
from memtui.stores import ANALYSABLE, PARAMETERS, STORES

DEFAULT_MAX_RATIO = 0.1
parse_max_ratio = Real(0, 1e6)
# They pick the keys from a source.
SOURCE_OPTIONS = ("tensor", "layer", "stack", "expert", "head", "transpose", "column", "key_axis")
CHANGES = ("truncate", "center", "whiten")  # to the keys that were picked

_MODEL = (
    "store",
    *{name: 0 for store in ANALYSABLE for name in STORES[store].options if name != "decay"},
)
MEASURING = ("trials", "queries", "seed", "threads")
_EVERYTHING = (*OPTIONS, "keys", *SOURCE_OPTIONS, *CHANGES)
ACCEPTED = {
    "recall": _EVERYTHING,
    "sweep": _EVERYTHING,
    "capacity": tuple(name for name in _EVERYTHING if name not in ("memories", "age", "top1")),
    "size": (
        "store",
        *PARAMETERS,
        "memories",
        "key_dim",
        "value_dim",
        "similarity",
        *MEASURING,
        *ROUNDING,
    ),
    "analyze": (*_MODEL, *ROUNDING, "seed", "threads", *SOURCE_OPTIONS),
}
