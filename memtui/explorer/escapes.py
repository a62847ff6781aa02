"""How any text, line breaks and control characters included, is typed on one line."""

import re

from memtui.draw.pen import Pen
from memtui.errors import printable

_ESCAPE = re.compile(r"\\(?:[\\nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5}|U0010[0-9a-f]{4})")


def showable(text: str, pen: Pen) -> str:
    """Escape whatever the terminal cannot show, since a look-alike would be another token."""
    shown = printable(text)
    return shown.encode("ascii", "backslashreplace").decode() if pen.ascii or pen.console else shown


def escaped(text: str, pen: Pen) -> str:
    """Return what to type to get this text."""
    return showable(text.replace("\\", "\\\\"), pen)


def unescaped(typed: str) -> str:
    return _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), typed)
