"""The texts of the help and of the explanations."""

from collections.abc import Mapping
from typing import NamedTuple

from memtui.commands.recall.report import ratio_text
from memtui.core import words
from memtui.core.report import Note, Report
from memtui.core.words import ACCENT, BOLD
from memtui.experiments import theory, wording
from memtui.explorer.bindings import usable
from memtui.explorer.registry import VIEW_KEYS, VIEWS
from memtui.explorer.subjects.keys_figures import result_job
from memtui.explorer.views.base import NEURON_EACH, View, view_class

_OPENING = (
    "A layer is a memory. You ask it with a key, and it returns a weighted sum of the values that"
    " it stores. The more it holds, the more the other memories interfere. Press T for a guided"
    " tour."
)
_QUESTIONS = {
    "v, then s": "Why does a ReLU help?",
    "0": "What are a key and a value?",
    "0, then t": "What does training change?",
    "0, then f": "How many facts does a layer hold?",
    "8": "Is attention better than an MLP for the same bytes?",
    "#, then s": "How does capacity grow with d_k?",
    "=, then v": "What does my own σ do?",
}
_TERMS = {
    "M, d_k, d_v": "the number of memories, and the dimensions of their keys and values",
    "ratio": (
        "interference / signal: the length of what the other memories add to a recall, divided by"
        " the length of the target's part. It is pooled over all queries, and ± is its standard"
        " error over independent trials"
    ),
    "median": "the ratio of the typical query, which rare near-duplicate keys do not affect",
    "over 1, swamped": "the queries whose own interference is larger than their signal",
    "σ": "the function that turns a memory's score, key · query, into its weight",
    "capacity": "the M at which the ratio reaches 1 or, if a store forgets, half are swamped",
    "theory": (
        "exact at this d_k for random keys (for lstsq, the large-d form). The rule of thumb treats"
        " cosines as Gaussian"
    ),
    "top-1": "the share of recalls that lie nearest to the right value, and so still find it",
    "!": wording.UNDERSAMPLED,
}


class Page(NamedTuple):
    title: str
    text: Report
    is_about_the_store: bool = False


def help_page(view: View) -> Page:
    def glossary(title: str, items: Mapping[str, str]) -> list[Note]:
        terms = {f" {view.pen.spell(term)} ".ljust(21): text for term, text in items.items()}
        return [Note(title, BOLD), *(Note(terms[term], term=(term, ACCENT)) for term in terms)]

    keys = {binding.keys: binding.help for binding in usable(view)}
    views = {f"{VIEW_KEYS.get(n, ':')} {n.title()}": view_class(n).summary for n in VIEWS}
    sections = glossary("Keys", keys), glossary("Views", views), glossary("Terms", _TERMS)
    return Page("Help", [[Note(_OPENING)], glossary("To find out", _QUESTIONS), *sections])


def _paragraphs(texts: Mapping[str, str]) -> Report:
    return [[Note(title, BOLD), Note(text)] for title, text in texts.items() if text]


def _figures(view: View) -> str:
    """Return the measured figures that the sidebar leaves out, or "" if they are not known."""
    if (row := view.now.row(result_job(view.settings))) is None:
        return ""
    predicted = "" if row.theory is None else f" The theory gives {words.number(row.theory)}."
    return (
        f"Over {words.plural(row.trials, 'trial')}, the ratio is {ratio_text(row)}.{predicted} The"
        f" median query has {words.number(row.ratio_median)}, and"
        f" {words.percent(row.failed_share)} of the queries are over 1."
    )


def explanation_page(view: View) -> Page:
    """Explain the picture on screen and then, in the Recall view, the picked store."""
    own = None if view.state.view == "heads" else view.subject.explanation
    title, texts = own or view.explanation or (view.state.view.title(), {"": view.summary})
    if view.state.view != "recall" or view.subject.is_a_head:
        return Page(title, _paragraphs(texts))
    return Page(title, [*_paragraphs(texts), *_about_the_store(view)], True)


def _about_the_store(view: View) -> Report:
    settings, about = view.settings, view.settings.store.about
    capacity, rule = theory.capacity(settings), theory.rule_of_thumb(settings)
    figures = "No theory gives the capacity for these settings, so it is measured."
    if capacity is not None:
        sizes = wording.describe(settings, "key_dim", "beta")
        figures = f"At {sizes} the theory gives {words.count(capacity)}."
    if rule is not None:
        figures += f" The rule of thumb, {about.rule_of_thumb}, gives {words.count(rule)}."
    if settings.store.has_neuron_for_each_memory:
        figures += f" {NEURON_EACH}"
    is_low = any(row.undersampled for row in view.now.rows(result_job(settings)))
    remedy = "The median is not affected. More trials, or more queries, meet more of them."
    formula = [
        Note(f"{settings.store.name}: {about.layer}", BOLD),
        Note(f"f(x) = {about.formula}", f"bold {ACCENT}"),
        Note("The rows of K are the keys, and those of V the values."),
    ]
    texts = {
        "! may read low": f"{wording.UNDERSAMPLED} {remedy}" if is_low else "",
        "Why it holds what it does": about.why,
        "Measured": _figures(view),
        "Capacity": figures,
        "Try next": view.tips(),
    }
    return [formula, *_paragraphs(texts)]
