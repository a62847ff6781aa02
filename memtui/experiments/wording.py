"""Settings as people read them, and rows grouped into curves that are named after them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from memtui.core import words
from memtui.core.chart import Point, Series, look
from memtui.errors import printable
from memtui.experiments.settings import DEFAULTS, OPTIONS, Settings
from memtui.sources.recipe import ROUNDING

UNDERSAMPLED = (
    "Rare near neighbours carry the interference and this sample met too few of them, so the ratio "
    "tends to read low, and its error too."
)

_SELF_EXPLANATORY = ("store", "beta_rule", "key_family")

_UNSAID_AT_DEFAULT = (*ROUNDING, "beta_rule", "bias", "similarity", "decay")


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
    said = []
    for name in names:
        if settings.uses(name) or name == "key_dim":
            value = setting(settings, name, in_force)
            said.append(value if name in _SELF_EXPLANATORY else f"{OPTIONS[name].label} {value}")
    return ", ".join(said)


def source(settings: Settings) -> str:
    return "random keys" if settings.recipe.keys is None else "your keys"


def held(settings: Settings) -> str:
    """As in "32 memories in a 64 × 64 matrix"."""
    what = words.plural(settings.memories, "memory", "memories")
    what = what if settings.recipe.keys is None else f"{settings.memories:,} of your keys"
    matrix = f"{settings.key_dim:,} × {settings['value_dim']:,} matrix"
    return f"{what} in {settings.store.about.holder.replace('matrix', matrix)}"


def differences(*several: Settings, ignoring: tuple[str, ...] = ()) -> list[str]:
    """The names of the settings that tell these experiments apart."""
    return [
        name
        for name in OPTIONS
        if name not in ignoring and len({each[name] for each in several if each.uses(name)}) > 1
    ]


def telling_apart(several: Collection[Settings], *ignoring: str) -> list[str]:
    """The settings to name each of these experiments by."""
    return list(dict.fromkeys(["store", *differences(*several, ignoring=ignoring)]))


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
        [
            ", ".join(filter(None, said)),
            *(words.left_out(keys.dropped_rows, keys.notes) if keys else ()),
        ]
    )


class Curve(NamedTuple):
    """Rows that differ in one setting. With `settings`, the theory can be drawn between them."""

    name: str
    rows: Sequence[Any]
    marker: str  # with none, the rows show only where there is no theory, as a line
    style: str
    settings: Settings | None = None
    is_picked: bool = False

    def series(self, points: Sequence[Point], column: str, **more: Any) -> Series:
        """With a point for each row, and the errors of that column."""
        errors = [getattr(row, f"{column}_se", None) for row in self.rows]
        drawn: dict[str, Any] = {
            "marker": self.marker,
            "style": self.style,
            "is_picked": self.is_picked,
        }
        return Series(self.name, points, errors, **drawn | more)


def curves_of(rows: Mapping[Settings, Any], along: str) -> list[Curve]:
    """A curve for each experiment that differs in more than `along`, named after that."""
    groups: dict[tuple[Any, ...], list[Settings]] = {}
    for point in rows:
        groups.setdefault(tuple(point[name] for name in OPTIONS if name != along), []).append(point)
    names = telling_apart(rows, along)
    return [
        Curve(describe(own[0], *names, in_force=False), [rows[p] for p in own], *look(n), own[0])
        for n, own in enumerate(groups.values())
    ]


def curves_of_rows(rows: Sequence[Any], along: str, *ignoring: str) -> list[Curve]:
    """The same from the rows alone, which is all that `memtui.plot` is given.

    A row's β may follow from d_k or from M, so it tells apart only rows that are otherwise alike.
    """
    skipped = {"store", "beta", "top1", along, *ignoring}
    settings = [name for name in OPTIONS if name in rows[0].columns() and name not in skipped]
    varying = [name for name in settings if len({getattr(r, name) for r in rows} - {None}) > 1]
    alike: dict[str, dict[Any, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        said = [
            value if isinstance(value, str) else f"{OPTIONS[name].label} {value:g}"
            for name in varying
            if (value := getattr(row, name)) is not None
        ]
        alike[", ".join([row.store, *said])][getattr(row, along) or 0].append(row)
    curves: list[Curve] = []
    for name, at in alike.items():
        by_beta = (sorted(at[x], key=lambda row: row.beta or 0) for x in sorted(at))
        groups = [list(filter(None, own)) for own in zip_longest(*by_beta)]
        has_betas = len({own[0].beta for own in groups}) > 1
        for own in groups:
            full_name = f"{name}, β {own[0].beta:g}" if has_betas else name
            curves.append(Curve(full_name, own, *look(len(curves))))
    return curves
