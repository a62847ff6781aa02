"""If one of these fails, plotext has moved something: mend memtui/draw/grid.py."""

from operator import attrgetter

import pytest


@pytest.mark.parametrize("name", ["_limit_size", "monitor.build_plot", "monitor.matrix.set_canvas"])
def test_plotext_still_has(name):
    from plotext._figure import _figure_class

    assert callable(attrgetter(name)(_figure_class()))


def test_glyphs_come_bottom_row_first_past_the_terminals_size_and_without_ansi_text(monkeypatch):
    from memtui.draw.grid import _glyphs, _new_figure

    figure = _new_figure(1000, 3)
    monkeypatch.setattr(type(figure.monitor.matrix), "set_canvas", lambda _: pytest.fail("built"))
    figure.frame(False)
    figure.xticks([])
    figure.yticks([])
    figure.scatter([0, 1], [0, 1], marker=["a", "b"])
    rows = ["".join(row) for row in _glyphs(figure)]
    assert rows == ["a".ljust(1000), " " * 1000, "b".rjust(1000)]
