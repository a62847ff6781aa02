import json
import threading
import time

import numpy as np
import pytest

import memtui
from explorer.keyboard import opened, random_events, reopened, screen, send, settled
from explorer.toy_model import planted, saved
from memtui.draw.pen import Pen, length, plain
from memtui.errors import InputError
from memtui.explorer.pages import help_page
from memtui.explorer.session import Session

NASTY = [
    "\x1b[2J",
    "[bold]x[/]",
    "日本語のとても長い語です",
    "\n",
    "\u0301",
    "❤\ufe0f",
    "\u202e",
    "",
    "×",
]


@pytest.fixture
def file(tmp_path):
    return saved(planted(), tmp_path / "toy.safetensors")


def on_model(source, keys="", /, **options):
    return settled(keys, model=source, **options)


def picked(session):
    return json.loads(session.data()[".json"])["picked"]


@pytest.mark.parametrize(
    ("keys", "place"),
    [
        ("", (1, 2)),
        ("up left", (0, 1)),
        ("j j j l l l", (2, 3)),
        ("K H", (0, 0)),
        ("b", (2, 0)),
        ("b B B", (1, 2)),
        ("k b", (1, 2)),
    ],
)
def test_keys_move_over_the_map(file, keys, place):
    assert "Head {}.{} ".format(*place) in screen(on_model(file, keys))


def test_keys_step_through_the_queries_and_find_the_worst(file):
    session, ratios = on_model(file, query=39), []
    for number in range(1, 40):
        session.press("n")
        session.finish()
        assert f"query {number} of 39" in screen(session)
        ratios.append(picked(session)["ratio"])
    for keys, rank in {"w": -1, "w W W": -3, "w t": 19}.items():
        assert picked(on_model(file, keys))["ratio"] == sorted(ratios)[rank]
    assert "the worst" in screen(on_model(file, "w"))
    assert "query 4 of 39" in screen(on_model(file, "N j h", query=5))


def test_the_worst_query_can_be_asked_for_before_the_head_is_studied(file):
    session = on_model(file)
    session.press("j")
    session.press("w")
    session.finish()
    assert "Head 2.2 " in screen(session) and "the worst" in screen(session)


def test_the_target_is_named_even_where_it_is_weak(file):
    text = screen(on_model(file, layer=0, head=0, query=7))
    assert "' w6' → target ' w7'" in text and "▸ 8  ' w7'" in text
    assert "right value" in text and "may do other work" in text


def test_json_has_the_commands_rows_and_the_picked_query(command, file):
    document = json.loads(command(f"--model {file} --layer 2 --query 3 --json").out)
    assert document["rows"] == [row.as_dict() for row in memtui.heads(file)]
    query = document["picked"]
    assert (query["layer"], query["head"], query["position"], query["target"]) == (2, 0, 43, 4)
    assert len(query["weights"]) == 44 and sum(query["weights"]) == pytest.approx(1)
    assert document["complete"] and len(query["curve"]) == 2


@pytest.mark.parametrize("keys", ["", "j w", "b n 1", "1 r 7 h"])
def test_the_printed_command_reopens_the_same_screen(toy_model, keys):
    session = on_model("hf:a/b", keys, pairs=20, seed=3, trials=2)
    again = reopened(session)
    again.finish()
    assert again.state.model == session.state.model
    assert screen(again) == screen(session)


def test_beside_keys_the_reopened_layer_and_head_are_the_open_views(file, tmp_path):
    np.save(keys := tmp_path / "keys.npy", np.random.default_rng(0).normal(size=(2, 9, 4)))
    source = {"keys": str(keys), "head": "1"}
    session = Session(on_model(file, "h h", **source).state, Pen())
    assert session.command().endswith("--layer 1 --head 0 --view heads")
    session.press("5")
    assert "--head 1 " in session.command() and "--layer" not in session.command()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--model nowhere", "'nowhere' is not a file or a folder"),
        ("--model FILE --layer 3", "no attention layer 3; choose from 0 to 2"),
        ("--model FILE --head 4", "no head 4; choose from 0 to 3"),
        ("--model FILE --query 40", "no query 40; choose from 1 to 39"),
        ("--model FILE --pairs 9", "its input is fixed"),
        ("--model FILE --similarity 0.5", "--similarity"),
        ("--model FILE --source head -d 8", "--key-dim"),
        ("--source head", "needs --model"),
        ("--model FILE --source keys", "needs --keys"),
        ("--model FILE --pin store=relu,source=head", "add which, as layer=3,head=10"),
        ("--model FILE --pin lr=0.5,source=head,layer=0,head=0", "lr has no effect"),
        ("--pin source=head,layer=0,head=0", "needs --model"),
        ("--pairs 9", "without --model"),
        ("--view heads --json", "add --model"),
    ],
)
def test_bad_input_gets_one_line(command, file, words, message):
    assert message in command(words.replace("FILE", file)).complaint


def test_the_view_says_what_is_wrong_or_missing(file):
    assert "'nowhere' is not a file" in screen(on_model("nowhere", "z z j"))
    assert "no head 4" in screen(on_model(file, head=4))
    assert "no head 4" not in screen(on_model(file, "j", head=4))
    assert "memtui --model hf:" in screen(opened(view="heads"))


def test_any_head_that_can_be_named_gives_a_frame(file):
    assert "no head 65535" in screen(on_model(file, head=2**16 - 1))
    with pytest.raises(InputError, match="from 0 to 65,535"):
        opened(model=file, head=2**16)


def test_the_map_has_its_own_keys_and_leaves_the_source_alone_until_asked(file):
    assert "d_k is the model's" in screen(on_model(file, "D"))
    assert on_model(file, "D j n 1", trials=2).state.source == "random"
    assert not on_model(file, "1 space 7", trials=2).state.playing
    assert "worst query" in str(help_page(on_model(file).view))


def test_a_model_is_probed_at_the_lengths_that_fit_its_context(toy_model):
    curve = picked(on_model("toy"))["curve"]
    assert [point["tokens"] for point in curve] == [33, 65, 81, 101]
    for point in curve:
        rows = memtui.heads(toy_model, pairs=point["tokens"] // 2, layer=1, head=2)
        assert (point["ratio_median"], point["theory"]) == (rows[0].ratio_median, rows[0].theory)


def test_a_probe_that_is_refused_says_why_and_leaves_the_rest(toy_model):
    def refuse(prompt):
        if prompt.pairs == 50:
            raise InputError("too long for memory.")

    toy_model.before_running = refuse
    session = on_model("toy")
    assert "too long for memory." in screen(session, 100, 36)
    assert len(picked(session)["curve"]) == 3


def test_the_map_fills_layer_by_layer_before_any_probe_runs(toy_model):
    session, seen = opened(model="toy"), []
    session.on_change = lambda: seen.append(
        (" ".join(" ".join(screen(session).splitlines()[1:3]).split()), session.jobs)
    )
    session.worker.finish(session.jobs)
    partial = {line: jobs for line, jobs in seen if "So far" in line}
    assert [" of 4 heads" in line or " of 8 heads" in line for line in partial] == [True, True]
    assert [sum(job.kind.runs_on_model_thread for job in jobs) for jobs in partial.values()] == [
        1,
        1,
    ]
    assert sum(job.kind.runs_on_model_thread for job in seen[-1][1]) == 4


def test_other_views_work_while_the_model_runs_and_it_runs_once(toy_model):
    started, release, runs = threading.Event(), threading.Event(), []
    toy_model.before_running = lambda prompt: (
        runs.append(prompt.pairs),
        started.set(),
        release.wait(60),
    )
    session = opened(model="toy", trials=2, key_dim=4)

    def settle():
        deadline = time.monotonic() + 120
        while session.is_busy:
            assert time.monotonic() < deadline and not session.worker.crash
            session.worker.want(session.jobs)
            time.sleep(0.01)

    try:
        session.worker.want(session.jobs)
        assert started.wait(60) and "Loading and running toy" in screen(session)
        session.press("1")
        settle()
        release.set()
        session.press("7")
        settle()
    finally:
        release.set()
        session.worker.stop()
    assert "2 of 12 heads recall" in screen(session) and runs == [None, 16, 32, 50]


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape",
    [
        {"labels": NASTY, "sink_scores": np.zeros(4, np.float32)},
        {"pairs": 2, "layers": 1, "heads": 2},
        {"window": 4},
        {"pairs": 4, "layers": 80, "heads": 64},
    ],
    ids=["odd tokens", "tiny", "no signal", "80 by 64"],
)
def test_every_size_is_filled_in_both_alphabets(tmp_path, shape):
    session = on_model(saved(planted(**shape), tmp_path / "toy.safetensors"), "J L")
    for pen in (Pen(), Pen(ascii=True)):
        session.pen = pen
        for key in "zzzzz":
            for width, height in ((60, 18), (80, 24), (131, 34), (200, 60)):
                lines = session.frame(width, height)
                assert [length(line) for line in lines] == [width] * height
                rows = plain(lines).split("\n")
                assert rows[-2].endswith("+" if pen.ascii else "╯")
                assert all(row.isprintable() and (row.isascii() or not pen.ascii) for row in rows)
            send(session, key)


def test_tokens_are_shown_as_text(tmp_path):
    session = on_model(saved(planted(labels=NASTY), tmp_path / "toy.safetensors"), query=9)
    shown = r"'[bold]x[/]' '日本語のとても長… '\n' '\u0301' '❤\ufe0f' '\u202e' '' '×'"
    shown += r" → target '\x1b[2J'"
    assert shown in screen(session, 200, 40).replace(" …", "…")
    session.pen = Pen(ascii=True)
    assert r"'\xd7' -> target" in screen(session)


@pytest.mark.slow
def test_random_keys_always_give_a_whole_frame(file):
    session, size = on_model(file), (80, 24)
    for index, event in enumerate(random_events(0, 200)):
        size = event if isinstance(event, tuple) else size
        for key in ("bBnNwWtJKL"[index % 10], *([] if size is event else [event])):
            send(session, key)
        if session.state.view != "heads":
            session.state = session.state.but(view="heads", playing=False)
        if index % 4 == 0:
            session.finish()
        assert [length(line) for line in session.frame(*size)] == [size[0]] * size[1]
