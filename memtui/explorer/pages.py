"""Help, and the explanation of a store."""

from memtui.experiments import theory
from memtui.explorer.keymap import bindings_of
from memtui.explorer.state import State
from memtui.explorer.views import VIEWS, view_of
from memtui.render import words
from memtui.render.pen import ACCENT, BOLD, Line, Pen, fit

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
    "!": words.UNDERSAMPLED,
}


def _definitions(pen: Pen, title: str, items: dict[str, str], width: int) -> list[Line]:
    lines = [pen.line((title, BOLD))]
    for term, meaning in items.items():
        for index, line in enumerate(pen.wrap(meaning, width - 18)):
            lines.append(fit(pen.line(("" if index else f" {term}", ACCENT)), 18) + line)
    return [*lines, []]


def _help(pen: Pen, state: State, width: int) -> list[Line]:
    opening = (
        "A layer is a memory: it stores values under keys, and recalls a weighted sum of them. The"
        " more it holds, the more the memories interfere."
    )
    views = {
        f"{n} {name.title()}": view.summary for n, (name, view) in enumerate(VIEWS.items(), start=1)
    }
    return [
        *pen.wrap(opening, width),
        [],
        *_definitions(
            pen, "Keys", {binding.shown: binding.help for binding in bindings_of(state)}, width
        ),
        *_definitions(pen, "Views", views, width),
        *_definitions(pen, "Terms", _TERMS, width),
    ][:-1]


def _paragraphs(pen: Pen, texts: dict[str, str], width: int) -> list[Line]:
    return [
        line
        for title, text in texts.items()
        for line in (Line(), pen.line((title, BOLD)), *pen.wrap(text, width))
    ]


def _explanation(pen: Pen, state: State, width: int) -> list[Line]:
    settings = view_of(state).subject(state)
    about, capacity, rule = (
        settings.store.about,
        theory.capacity(settings),
        theory.rule_of_thumb(settings),
    )
    figures = "No theory gives it for these settings, so it is measured."
    if capacity is not None:
        figures = (
            f"At {words.describe(settings, 'key_dim', 'beta')} the theory gives"
            f" {words.count(capacity)}."
        )
    if rule is not None:
        figures += f" The rule of thumb, {about.rule_of_thumb}, gives {words.count(rule)}."
    lines = [
        pen.line((f"f(x) = {about.formula}", f"bold {ACCENT}")),
        pen.line("The rows of K are the keys, and those of V the values."),
    ]
    texts = {
        "Why it holds what it does": about.why,
        "Capacity": figures,
        "Try next": about.try_next,
    }
    return lines + _paragraphs(pen, texts, width)


def page(pen: Pen, state: State, width: int) -> tuple[str, list[Line]]:
    """The open page's title and lines."""
    if state.page == "help":
        return "Help", _help(pen, state, min(width, 100))
    if own := view_of(state).explanation():
        return own[0], _paragraphs(pen, own[1], min(width, 90))[1:]
    store = view_of(state).subject(state).store
    return f"{store.name}: {store.about.layer}", _explanation(pen, state, min(width, 90))
