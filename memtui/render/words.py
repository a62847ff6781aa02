"""Numbers and verdicts as people read them."""

import math
from collections.abc import Sequence
from typing import Any

from memtui.errors import printable
from memtui.experiments.settings import DEFAULTS, OPTIONS, Settings
from memtui.render.pen import ACCENT, BAD, GOOD, WARNING
from memtui.results import Measurement, most_fail
from memtui.sources.recipe import ROUNDING

NONE = "–"
UNDERSAMPLED = (
    "Rare near neighbours carry the interference and this sample met too few of them, so the ratio "
    "tends to read low, and its error too."
)
_SELF_EXPLANATORY = ("store", "beta_rule", "key_family")
_UNSAID_AT_DEFAULT = (*ROUNDING, "beta_rule", "bias", "similarity", "decay")


def _scientific(value: float, digits: int) -> str:
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return NONE
    if value == 0 or math.isinf(value):
        return "∞" if value else "0"
    if not 1e-3 <= abs(value) < 1e6:
        return _scientific(value, min(digits, 3))
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])  # once rounded: 0.09999 is 0.100
    return f"{value:,.{max(0, digits - 1 - exponent)}f}"


def count(value: float | None) -> str:
    """A number of memories: whole, unless it is small."""
    if value is None or value >= 1e10:
        return number(value)
    return f"{value:,.0f}" if value >= 1000 else f"{value:.1f}".removesuffix(".0")


def known(value: float | None, error: float | None = None) -> str:
    """A count to the digits that its error supports or, if it is an extrapolation, to three."""
    if not value or not math.isfinite(value + (error or 0)):
        return count(value)
    if error:
        return count(round(value, min(-math.floor(math.log10(error / 3)), 1)) or value)
    return count(float(f"{value:.3g}") if error is None else value)


def short_count(value: float | None) -> str:
    if value is None or value >= 999.5e9:
        return number(value, 1)
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= 0.9995 * size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def power_of_ten(exponent: float) -> str:
    return f"{10.0**exponent:g}" if exponent >= -3 else f"1e{exponent:.0f}"


def with_error(value: float, error: float | None) -> str:
    """Both rounded to the error's leading digit, or two of them if that is a 1 or a 2."""
    if not error or not math.isfinite(value + error) or error < value * 1e-6:
        return number(value)
    exponent = 0 if 1e-3 <= value < 1e6 else math.floor(math.log10(value))
    if exponent < -300:
        return number(value)
    value, error = value / 10.0**exponent, error / 10.0**exponent
    places = max(0, -math.floor(math.log10(error / 3)))
    both = f"{value:,.{places}f} ± {error:,.{places}f}"
    return f"({both.replace(' ', '')})e{exponent}" if exponent else both


def percent(share: float) -> str:
    if share == 0 or 0.1 <= share < 10:
        return f"{share:.0%}"
    return "<0.01%" if share < 1e-4 else f"{number(100 * share, 2)}%"


def fullness(share: float | None) -> str:
    if share is None:
        return NONE
    return percent(share) if share < 10 else f"{short_count(round(share))}×"


def size_in_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB", "PB"):
        if size < 999.5 or unit == "PB":
            break
        size /= 1000
    return f"{size:.3g} {unit}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.0f} h"


def plural(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def left_out(dropped_rows: int, notes: Sequence[str]) -> list[str]:
    return [f"dropped {plural(dropped_rows, 'zero row')}"] * bool(dropped_rows) + list(
        map(printable, notes)
    )


def reading(name: str, keys: int, key_dim: int, dropped_rows: int, notes: Sequence[str]) -> str:
    read = f"read {keys:,} keys of d_k = {key_dim:,} from {printable(name)}"
    return "; ".join([read, *left_out(dropped_rows, notes)])


def verdict(ratio: float) -> tuple[str, str]:
    """What a ratio means, and the style to say it in."""
    if ratio < 1e-5:
        return "exact", GOOD
    if ratio < 1:
        return ("clean", GOOD) if ratio < 0.3 else ("noisy", f"bold {ACCENT}")
    return "lost", BAD


def long_verdict(settings: Settings, result: Measurement) -> tuple[str, str]:
    word, style = verdict(result.ratio)
    if abs(result.ratio - 1) < 0.03 and not settings.store.has_uneven_signals:
        return "full: noise = signal", WARNING
    if word == "lost":
        return "interference wins", style
    if most_fail(result.failed_share):
        return "most queries fail", BAD
    if result.failed_share and word != "noisy":  # a low pooled ratio can hide them
        return f"{percent(result.failed_share)} of queries fail", f"bold {ACCENT}"
    if word == "noisy" and settings.grows_steadily and not settings.recipe.is_rounded:
        return f"{result.ratio**2:.0%} full, still recalls", style
    said = {"exact": "recalls exactly", "clean": "recalls cleanly"}
    return said.get(word, "recalls, with noise"), style


def setting(settings: Settings, name: str, in_force: bool = True) -> str:
    value: Any = settings.store.name if name == "store" else settings[name]
    if name == "beta":
        rises = in_force and settings.store.changes_with_size
        return f"{base_beta(settings):.4g}" + (f" → {settings.beta:.4g}" if rises else "")
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.9g}"
    return "all" if value is None else str(value)


def base_beta(settings: Settings) -> float:
    """Also beside a store without one, where the β that was chosen for others is on screen."""
    return settings.store.base_beta(settings.key_dim) or settings["beta"] or settings.key_dim**0.5


def describe(settings: Settings, *names: str, in_force: bool = True) -> str:
    """These settings, where they apply: "relu2, M 2,048, d_k 64"."""
    return ", ".join(
        f"{OPTIONS[name].label} " * (name not in _SELF_EXPLANATORY)
        + setting(settings, name, in_force)
        for name in names
        if settings.uses(name) or name == "key_dim"
    )


def differences(*several: Settings, ignoring: tuple[str, ...] = ()) -> list[str]:
    """The names of the settings that tell these experiments apart."""
    return [
        name
        for name in OPTIONS
        if name not in ignoring and len({each[name] for each in several if each.uses(name)}) > 1
    ]


def conditions(*several: Settings, leaving_out: tuple[str, ...] = (), in_force: bool = True) -> str:
    """What these experiments share, and a quoted figure depends on."""
    first, varying = several[0], differences(*several)
    skipped = {"store", "threads", "top1", "key_family", *leaving_out, *varying}
    if "key_dim" in varying and all(each["beta"] is None for each in several):
        skipped.add("beta")
    said = [
        f"{first.recipe.key_family} keys"
        if first.recipe.keys is None
        else f"keys from {printable(first.recipe.keys.name)}"
    ]
    for name in (name for name in OPTIONS if name not in skipped):
        user = next((each for each in several if each.uses(name)), first)
        if name not in _UNSAID_AT_DEFAULT or user[name] != DEFAULTS[name]:
            said.append(describe(user, name, in_force=in_force and len(several) == 1))
    keys = first.recipe.keys
    return "; ".join(
        [", ".join(filter(None, said)), *(left_out(keys.dropped_rows, keys.notes) if keys else ())]
    )
