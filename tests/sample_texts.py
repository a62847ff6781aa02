"""Texts of the kinds on which tokenizers disagree."""

import inspect
import json
import textwrap

from memtui.commands.cache.trial import PASSAGE

_TIMETABLE = {
    "ferries": [{"to": "Norway", "leaves": 1405 + n, "fares": [3.5, 12]} for n in range(6)]
}
TEXTS = {
    "prose": PASSAGE.read_text(),
    "code": inspect.getsource(textwrap.dedent),
    "indented JSON": json.dumps(_TIMETABLE, indent=4),
    "numbered list": "Steps:\n\n1. mix\n\n2. bake\n   10) cool for 1234567 s\n\n3. it's done",
}
