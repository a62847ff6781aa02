"""One store: the weights of one recall, and the ratio against the length."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from memtui.commands.sweep.report import memory_axis
from memtui.core import words
from memtui.core.chart import Mark, Series, theory_key
from memtui.core.words import DIM, TARGET, Cell
from memtui.draw.pen import Line
from memtui.experiments.settings import Settings
from memtui.experiments.wording import Curve
from memtui.explorer.actions import Binding
from memtui.explorer.jobs import AnyJob, doubling_sweeps
from memtui.explorer.layout import Pane
from memtui.explorer.pins import HeadPin, Pin, as_curve
from memtui.explorer.state import State
from memtui.explorer.subjects.base import CurveSpan, Subject
from memtui.explorer.view_states import RecallState
from memtui.explorer.views import explanations
from memtui.explorer.views.base import Saying, View
from memtui.explorer.views.kinds import CurvesView
from memtui.stores.families import colour_of

_LONGEST_PROBE = 10**4  # tokens, rounded up to a power of ten
_WELCOME = (
    "A layer is a memory: you ask with a key, and get back the value stored under it. Every other"
    " value interferes a little."
)
_RATIO = (
    "What the other memories add to a recall (interference), divided by the part that you asked for"
    " (signal). The store is full at 1."
)


def span_of(settings: Settings, pins: Sequence[Pin] = ()) -> CurveSpan:
    """Return an M axis that fits `settings` and `pins`, with a function that makes curves' jobs.

    On random keys, the jobs double M up to the axis's end rounded up to a power of ten, or to 2^21
    at most.
    """
    axis = memory_axis([settings, *(pin for pin in pins if isinstance(pin, Settings))])
    if any(isinstance(pin, HeadPin) for pin in pins):
        axis = axis._replace(high=max(axis.high, _LONGEST_PROBE))
    reach = 10 ** math.ceil(round(math.log10(axis.high), 6))
    return CurveSpan(
        axis,
        lambda curves: [job for one in curves for job in doubling_sweeps(as_curve(one), reach)],
    )


def curve_pane(subject: Subject, span: CurveSpan, pinned: Sequence[Series] = ()) -> Pane:
    """Chart the picked experiment against the length, with its theory and any pinned curves."""
    settings, here = subject.settings, subject.here()
    colour = colour_of(settings.store.name)
    own = subject.series(Curve(settings.store.name, (), "●", colour, settings, bool(pinned)), span)
    key: list[list[Cell]] = [[("●", colour), (" measured", DIM)], [("◉", TARGET), (" this M", DIM)]]
    series = [*pinned, own]
    if reference := subject.random_keys_theory(span):
        series.insert(0, reference)
        key.append(theory_key("random-key theory"))
    elif own.theory:
        key.append(theory_key(style=colour))
    marks = [Mark(point, "◉", TARGET, name="this M") for point in here]
    marks += [] if pinned else subject.capacity_marks()
    # A pin that fails far sooner may run off the top.
    highest = min(max([3, *(1.2 * ratio for _, ratio in (*here, *own.points))]), 1e6)
    more = {"marks": marks, "has_names": bool(pinned), "key": key}
    return subject.curves_pane(series, span, (1e-30, highest), **more)


class RecallView(CurvesView):
    summary = "one store's weights, and its ratio against M"
    uses_a_head = True
    play_waits_for = 2  # the ratio and the weights
    explanation = explanations.RECALL

    @classmethod
    def variant(cls, state: State) -> type[View]:
        if state.on_head or not state.of(RecallState).sigma:
            return cls
        from memtui.explorer.views.sigma import SigmaView  # which the first frame need not load

        return SigmaView

    @cached_property
    def _span(self) -> CurveSpan:
        return span_of(self.settings, self.state.pins)

    def _pinned(self, pin: Pin) -> tuple[Sequence[AnyJob], Series]:
        if isinstance(pin, Settings):
            return self.subject.pinned_keys(pin, self._span)
        from memtui.explorer.subjects import head_pins  # which the first frame need not load

        return head_pins.pinned_head(self.now, pin)

    @cached_property
    def _pins(self) -> list[tuple[Sequence[AnyJob], Series]]:
        return [self._pinned(pin) for pin in self.state.pins]

    def _bad_pin(self) -> str:
        for pin in self.state.pins:
            if isinstance(pin, HeadPin):
                from memtui.explorer.subjects import head_pins

                if complaint := head_pins.complaint(self.now, pin):
                    return complaint
        return ""

    def pane_jobs(self) -> list[AnyJob]:
        curve = self.subject.curve_jobs(self.shown, self._span)
        pinned = (job for jobs, _ in self._pins for job in jobs)
        return [*self.subject.weights_jobs(), *curve, *pinned]

    def details(self) -> dict[str, Any]:
        return self.subject.weights_details()

    def refusal(self) -> str:
        return self._bad_pin() or super().refusal()

    def note(self) -> str:
        return self._bad_pin() or super().note()

    def bindings(self) -> list[Binding]:
        return self.subject.query_bindings()

    def say(self) -> Saying:
        if self.state.is_untouched:
            return Saying(_WELCOME, {"T": "for a tour"})
        return Saying(*self.subject.outcome())

    def figures(self, width: int) -> dict[str, list[Line]]:
        figures = super().figures(width)
        return {"Measured": figures["Measured"]} if self.state.is_untouched else figures

    def abouts(self, width: int) -> list[tuple[str, list[Line]]]:
        pen, about = self.pen, self.about
        ratio, title, why = (
            ("The ratio", pen.wrap(_RATIO, width, DIM)),
            f"Why: {about.layer}",
            pen.wrap(about.why, width),
        )
        if self.state.is_untouched or self.subject.is_a_head:  # `why` is about random keys
            return [ratio]
        return [(title, [*why, Line(), *pen.wrap(self.tips(), width, DIM)]), (title, why), ratio]

    def panes(self) -> list[Pane]:
        own = None if self.subject.loading() else self.subject.pin()
        pinned = [
            series._replace(style=self._pin_style(pin))
            for pin, (_, series) in zip(self.state.pins, self._pins, strict=True)
            if pin != own  # it would lie exactly under the picked curve
        ]
        return [self.subject.weights_pane(), curve_pane(self.subject, self._span, pinned)]

    def _pin_style(self, pin: Pin) -> str:
        """Return the pinned store's colour, dimmed if the picked curve has that colour too."""
        colour = colour_of((pin if isinstance(pin, Settings) else pin.swap).store.name)
        return words.faint(colour) if colour == colour_of(self.settings.store.name) else colour
