import dataclasses
import json

import pytest

import memtui
from explorer.keyboard import opened, random_events, reopened, screen, send, settled
from explorer.toy_model import ToyModel, planted, saved
from memtui.commands.size.budgets import lead
from memtui.draw.pen import Pen, length

QUICK = {"view": "bytes", "bytes": "3kB", "trials": 2, "queries": 8}


def data(session):
    return json.loads(session.data()[".json"])


@pytest.fixture(scope="module")
def stores():
    return settled(**QUICK)


@pytest.fixture
def file(tmp_path):
    return saved(planted(), tmp_path / "toy.safetensors")


def test_the_rows_are_those_of_size(stores):
    rows = {row["store"]: row for row in data(stores)["rows"] if row["bytes"] == 3000}
    for size in memtui.size(store=list(rows), bytes=3000, trials=2, queries=8):
        assert rows[size.store] == size.as_dict() | {"bytes": 3000}
    assert [name for name in rows if rows[name]["method"] != "theory"] == ["delta"]


def test_a_crossing_is_where_the_order_changes(stores):
    [crossing] = data(stores)["crossings"]
    assert (crossing["store"], crossing["passes"]) == ("outer", "relu2")
    for factor, is_ahead in ((0.98, False), (1.02, True)):
        outer, relu2 = memtui.size(store="outer,relu2", bytes=round(crossing["bytes"] * factor))
        assert (outer.memories > relu2.memories) == is_ahead
    assert (
        screen(stores, 140, 45).count(f"{crossing['bytes'] / 1e9:.2g} GB") == 2
    )  # chart and words


def test_a_figure_at_its_limit_is_never_said_to_be_behind():
    [size] = memtui.size(store="outer", bytes="1MB")
    fewer = dataclasses.replace(size, memories=5, method="measured")
    assert (lead(size, fewer), lead(fewer, size)) == (1, -1)
    assert lead(size, dataclasses.replace(fewer, at_limit=True)) == 0


def test_every_curve_is_named_in_the_chart_at_80_by_24():
    session = settled(**QUICK, store="relu4")
    for session.pen in (Pen(), Pen(ascii=True)):
        chart = "\n".join(line[28:] for line in screen(session).splitlines()[5:-2])
        for name in ("outer", "lstsq", "relu2", "relu4", "softmax", "D delta"):
            assert name in chart, chart


def test_measurements_stop_at_the_cursor(stores):
    assert [row["bytes"] for row in data(stores)["rows"] if row["store"] == "delta"] == [1000, 3000]


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["m", "j l", "s", "j j j l", "enter 2 k B enter"])
def test_the_printed_command_reopens_the_same_screen(keys):
    session = settled(**QUICK)
    for key in keys.split():
        send(session, key)
    session.finish()
    again = reopened(session)
    again.finish()
    again.state = again.state.but(picked=session.state.picked)
    assert again.state == session.state


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--bytes 10", "from 1kB to 100GB"),
        ("--view ladder --max-ratio 0.5", "use --view bytes"),
        ("--view bytes -M 5", "--memories has no effect"),
        ("--view bytes -d 32", "--key-dim has no effect"),
        ("--textbook", "without --model"),
        ("--model FILE --bytes 1MB", "add --textbook"),
        ("--model FILE --view bytes --key-format q4_0", "multiple of 32"),
    ],
)
def test_bad_input_gets_one_line(command, file, words, message):
    assert message in command(words.replace("FILE", file)).complaint


def test_a_models_plans_are_those_of_cache(file):
    session = settled("n", model=file, view="bytes")
    expected = {row.key_format: row for row in memtui.cache(file)}
    found = data(session)
    assert {row["key_format"]: row["error"] for row in found["rows"]} == pytest.approx(
        {name: row.error for name, row in expected.items()}
    )
    layers = [(each["layer"], each["error"]) for each in found["picked"]["layers"]]
    assert dict(layers) == pytest.approx(dict(expected["fp8_e4m3"].layer_errors))
    assert "under fp8_e4m3/fp8_e4m3" in screen(session, 100, 36)


@pytest.mark.slow
def test_a_changed_format_adds_its_plan_and_reopens(file):
    session = settled("l j h", model=file, view="bytes")
    assert "under bf16/sign" in screen(session, 100, 36)
    again = reopened(session)
    again.finish()
    assert data(again) == data(session)


def test_f_flips_between_the_model_and_the_stores(file):
    session = opened(model=file, view="bytes")
    session.press("f")
    assert "Memories per MB" in screen(session)
    assert "--textbook" in session.command()
    session.press("f")
    session.finish()
    assert "bytes a token" in screen(session)


def test_the_heads_and_bytes_views_open_the_model_once(monkeypatch):
    opens = []
    monkeypatch.setattr(
        "memtui.sources.models.opening.open_source", lambda *_: opens.append(1) or ToyModel()
    )
    assert "Error by layer" in screen(settled("8 7 8", model="toy"), 100, 36)
    assert opens == [1]


@pytest.mark.slow
def test_random_keys_always_give_a_whole_frame_of_the_plans(file):
    session, size = settled(model=file, view="bytes"), (80, 24)
    for event in random_events(0, 250):
        if isinstance(event, tuple):
            size = event
        else:
            send(session, event if event not in tuple("1234567fa") else "n")
        session.finish()
        assert [length(line) for line in session.frame(*size)] == [size[0]] * size[1]


@pytest.mark.slow
def test_the_age_view_steps_through_its_stores_and_names_all_four():
    session, seen = settled(view="age", memories=200, trials=2, queries=8), []
    for _ in range(3):
        session.press("s")
        session.finish()
        seen.append(session.state.settings["store"])
        chart = "\n".join(line[28:] for line in screen(session).splitlines()[4:-2])
        assert all(name in chart for name in ("outer", "delta", "window", "topk")), chart
    assert seen == ["window", "topk", "delta"]
    rows = [row for row in data(session)["rows"] if row["store"] == "window"]
    lost = {row["age"] for row in rows if row["ratio"] is None}
    assert (min(lost), max(lost)) == (32, 195)  # the window's edge, and the 4 sinks'


def test_the_bias_that_would_change_the_order_can_be_set_whichever_store_is_picked():
    before = " ".join(screen(settled("8")).split())
    assert "attention (softmax) holds 2,173 memories and an MLP (relu2) 661, in theory" in before
    assert "an MLP (relu2) 2,747" in screen(settled("8 j j j" + " l" * 10))
