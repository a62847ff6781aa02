"""Help, and the explanation of a store."""

from memtui.core import words
from memtui.core.words import ACCENT, BOLD
from memtui.draw.pen import Line, Pen
from memtui.experiments import theory, wording
from memtui.explorer import sidebar
from memtui.explorer.bindings import usable
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.views import VIEWS, view_of

_TERMS = {
    "M, d_k, d_v": "the number of memories, and the dimensions of their keys and values",
    "ratio": (
        "interference / signal: the length of all that the other memories add to a recall, against"
        " the target's own part. It is pooled over all queries, and ± is its standard error over"
        " independent trials"
    ),
    "median": "the ratio of the typical query, which ignores rare near twins",
    "fails": "the share of queries whose own ratio is 1 or more",
    "capacity": "the M at which the ratio reaches 1 or, in a store that forgets, half fail",
    "theory": (
        "exact at this d_k for random keys (for lstsq, the large-d form). The rule of thumb treats"
        " cosines as Gaussian"
    ),
    "top-1": "the share of recalls that lie nearest to the right value",
    "!": wording.UNDERSAMPLED,
}


def _definitions(pen: Pen, title: str, items: dict[str, str], width: int) -> list[Line]:
    lines = [pen.line((title, BOLD))]
    for term, meaning in items.items():
        lines += pen.wrap(meaning, width, term=(pen.spell(f" {term}").ljust(18), ACCENT))
    return [*lines, []]


def _help(now: Snapshot, width: int) -> list[Line]:
    pen = now.pen
    opening = (
        "A layer is a memory: it stores values under keys, and recalls a weighted sum of them. The"
        " more it holds, the more the memories interfere. For a guided start, quit and run"
        " 'memtui tour'."
    )
    views = {
        f"{n} {name.title()}": view.summary for n, (name, view) in enumerate(VIEWS.items(), start=1)
    }
    return [
        *pen.wrap(opening, width),
        [],
        *_definitions(pen, "Keys", {binding.keys: binding.help for binding in usable(now)}, width),
        *_definitions(pen, "Views", views, width),
        *_definitions(pen, "Terms", _TERMS, width),
    ][:-1]


def _paragraphs(pen: Pen, texts: dict[str, str], width: int) -> list[Line]:
    return [
        line
        for title, text in texts.items()
        for line in (Line(), pen.line((title, BOLD)), *pen.wrap(text, width))
    ]


def _explanation(now: Snapshot, width: int) -> list[Line]:
    pen, state = now.pen, now.state
    settings = view_of(state).subject(state)
    about, capacity, rule = (
        settings.store.about,
        theory.capacity(settings),
        theory.rule_of_thumb(settings),
    )
    figures = "No theory gives it for these settings, so it is measured."
    if capacity is not None:
        figures = (
            f"At {wording.describe(settings, 'key_dim', 'beta')} the theory gives"
            f" {words.count(capacity)}."
        )
    if rule is not None:
        figures += f" The rule of thumb, {about.rule_of_thumb}, gives {words.count(rule)}."
    lines = [
        pen.line((f"f(x) = {about.formula}", f"bold {ACCENT}")),
        pen.line("The rows of K are the keys, and those of V the values."),
    ]
    is_low = any(row.undersampled for row in now.rows(sidebar.result_jobs(settings)[0]))
    remedy = "The median is not affected. More trials, or more queries, meet more of them."
    texts = {
        "! may read low": f"{wording.UNDERSAMPLED} {remedy}" if is_low else "",
        "Why it holds what it does": about.why,
        "Capacity": figures,
        "Try next": view_of(state).try_next(now),
    }
    return lines + _paragraphs(pen, {title: text for title, text in texts.items() if text}, width)


def page(now: Snapshot, width: int) -> tuple[str, list[Line]]:
    """The open page's title and lines."""
    view = view_of(now.state)
    if now.state.page == "help":
        return "Help", _help(now, min(width, 100))
    if own := view.explanation():
        return own[0], _paragraphs(now.pen, own[1], min(width, 90))[1:]
    store = view.subject(now.state).store
    return f"{store.name}: {store.about.layer}", _explanation(now, min(width, 90))
