"""Key presses through the real app."""

import asyncio
import csv
import json
from xml.etree import ElementTree

import pytest
from textual.events import Paste

import memtui
from memtui.core import words
from memtui.draw.pen import Pen
from memtui.explorer.app import ExplorerApp
from memtui.explorer.saving import open_state
from memtui.explorer.session import Session


def screen_after(*steps, size=(80, 24), **options):
    """Each step is keys, separated by spaces, or a function of the app to wait for."""

    async def drive():
        app = ExplorerApp(Session(open_state(options), Pen()))
        async with app.run_test(size=size) as pilot:
            for step in steps:
                if isinstance(step, str):
                    await pilot.press(*step.split())
                while callable(step) and not step(app):
                    await pilot.pause(0.02)
            app._paint()
            await pilot.pause()
            return "\n".join(strip.text for strip in app.canvas.render_lines(app.canvas.region))

    return asyncio.run(asyncio.wait_for(drive(), 300))


def finished(app):
    return not app.session.is_busy


def test_the_figures_on_screen_are_the_librarys():
    screen = screen_after("s s s D right L", finished)
    expected = memtui.measure("relu2", memories=76, key_dim=96)
    assert words.with_error(expected.ratio, expected.ratio_se) in screen
    assert "← target" in screen


def test_a_stale_figure_is_never_shown_and_keys_do_not_wait():
    screen = screen_after(finished, "enter 2 ^ 3 2 enter")
    assert "4,294,967,296" in screen
    assert "8,192" in screen  # the theory, at once
    assert "0.694" not in screen
    assert "strongest stray" not in screen
    assert "0.694" in screen_after("enter 2 ^ 3 2 enter", "enter 3 2 enter", finished)


def test_bad_input_is_a_notice_and_the_state_is_kept():
    screen = screen_after("enter [ b ] q enter", finished)
    assert "got '[b]q'" in screen
    assert "0.694" in screen


def paste(text):
    return lambda app: app.post_message(Paste(text))


@pytest.mark.parametrize(
    ("steps", "value"),
    [
        (["enter 2 4 8 left left 0 enter"], "2,048"),
        (["enter 9 1 7 home delete end 5 enter"], "175"),
        (["enter 9 9 ctrl+u 7 7 enter"], "77"),
        (["enter 1 9 shift+left 3 enter"], "13"),
        (["enter 1", paste("234\n"), "enter"], "1,234"),
        ([paste("qMM"), "M"], "38"),
        (["enter 5 escape enter 6 enter"], "6"),
        (["slash r a i s e space M enter"], "38"),
    ],
)
def test_typing_has_a_cursor_editing_and_paste(steps, value):
    assert f"▸ M     {value} memories" in screen_after(*steps)


def test_play_stops_once_the_store_is_long_full():
    assert " 609 memories" in screen_after(
        "space", lambda app: not app.session.state.playing, memories=300
    )


def test_export_writes_three_new_files_each_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.strftime", lambda *_: "memtui-now")
    (precious := tmp_path / "memtui-now.svg").write_text("mine")
    assert "Wrote memtui-now-3.json" in screen_after(finished, "x x")
    assert precious.read_text() == "mine"
    # The PDF needs an extra and is drawn in the background, so it may not be there.
    written = {path.name for path in tmp_path.iterdir() if path.suffix != ".pdf"}
    new = {f"memtui-now-{n}.{kind}" for n in (2, 3) for kind in ("json", "csv", "svg")}
    assert written == new | {precious.name}
    rows = json.loads((tmp_path / "memtui-now-2.json").read_text())["rows"]
    assert memtui.measure().as_dict() | {"curve": "store=outer"} in rows
    assert [
        float(row["ratio"])
        for row in csv.DictReader((tmp_path / "memtui-now-2.csv").read_text().splitlines())
    ] == [row["ratio"] for row in rows]
    assert "0.694" in "".join(ElementTree.parse(tmp_path / "memtui-now-2.svg").getroot().itertext())


def test_export_to_a_folder_that_cannot_be_written_says_so(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()  # which stops root as well
    assert "cannot write" in screen_after("x")
    assert "store lstsq" in screen_after("x s")
