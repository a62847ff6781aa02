"""7-bit spellings of everything that memtui prints, and when to use them."""

import locale
import os
import sys

_WORDS = {
    "β₀": "b0",
    "βK": "beta K",
    "2β": "2 beta",
    "η(": "lr (",
    "√d_k": "sqrt(d_k)",
    "⁺": "^+ ",
    "←": "<-",
    "→": "->",
    "±": "+/-",
    "≤": "<=",
    "≥": ">=",
    "…": "...",
    "β": "beta",
    "ρ": "rho",
    "η": "eta",
    "γ": "gamma",
    "σ": "sigma",
    "Σ": "sum",
    "√": "sqrt",
    "ᵀ": "'",
    "∞": "inf",
    "ᵢ": "_i",
    **{power: f"^{n}" for n, power in enumerate("²³⁴⁵⁶⁷⁸", start=2)},
}
_SAME_WIDTH = {
    "-": "─−–╌",
    "|": "│┆",
    "+": "╭╮╰╯├┤┬└",
    "x": "×",
    "~": "≈",
    ".": "·░⠒",
    ">": "▸",
    "v": "▼▾▽",
    "^": "▴△",
    "#": "█▇▆▅━",
    "=": "▄▃▂",
    "_": "▁",
    '"': "▀",
    "'": "▔",
    "o": "●",
    "@": "◉",
}
_TABLE = str.maketrans({fancy: plain for plain, group in _SAME_WIDTH.items() for fancy in group})


def to_ascii(text: str) -> str:
    """Whatever has no spelling here, such as a user's file name, is escaped."""
    text = text.translate(_TABLE)
    if text.isascii():
        return text
    for fancy, plain in _WORDS.items():
        text = text.replace(fancy, plain)
    return text.encode("ascii", "backslashreplace").decode()


def locale_needs_ascii() -> bool:
    # In the C locale Python switches to UTF-8 unasked, though the terminal may not have.
    asked = "PYTHONUTF8" in os.environ or "utf8" in sys._xoptions or sys.version_info >= (3, 15)
    encodings = (
        locale.nl_langinfo(locale.CODESET),
        getattr(sys.stdout, "encoding", None) or "utf-8",
    )
    return (bool(sys.flags.utf8_mode) and not asked) or not all(
        "utf" in e.lower() for e in encodings
    )
