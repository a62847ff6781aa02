import random

from memtui.explorer import keymap

KEYS = [
    *"jkhlHLmMdDsScr12345678nzfapPe?0",
    "up",
    "down",
    "left",
    "right",
    "enter",
    "space",
    "escape",
    "backspace",
]


def random_events(seed, count):
    """Keys, and (columns, rows) for resizes. Now and then the sizes are brought back down."""
    rng = random.Random(seed)
    for index in range(count, 0, -1):
        if index % 100 == 1:
            yield from ["escape", "escape", "1", *"d" * 12, *"m" * 130, *"DDDDDD", *"M" * 20]
        yield (rng.randint(1, 210), rng.randint(1, 65)) if rng.random() < 0.05 else rng.choice(KEYS)


def send(session, key):
    """One key, as the app would pass it on. Its field does the editing that this stands in for."""
    text = session.state.typing
    if not keymap.edits(session.state, key):
        session.press(key)
    elif key == "backspace":
        session.type(text[:-1])
    elif key == "space" or len(key) == 1:
        session.type(text + (" " if key == "space" else key))
