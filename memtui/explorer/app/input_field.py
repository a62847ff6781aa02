"""Textual's Input, laid over the footer's field."""

from textual.binding import Binding
from textual.widgets import Input

from memtui.draw.pen import Pen
from memtui.explorer.inquiry import to_edit, with_escapes
from memtui.sources.text import with_line_feeds

_LONGEST_TYPED = 200
_EDITS = {binding.key: binding.action for binding in Binding.make_bindings(Input.BINDINGS)}


class InputField(Input, can_focus=False):
    """The app hands it each key. With the focus, it would swallow those typed right after enter."""

    DEFAULT_CSS = """
    InputField, InputField:focus, InputField:ansi {
        layer: prompt; dock: bottom; height: 1; padding: 0; border: none;
        color: ansi_default; background: ansi_default; background-tint: transparent;
        & > .input--cursor, & > .input--selection {
            color: ansi_default !important; background: ansi_default !important;
            text-style: reverse !important;
        }
    }
    """

    def __init__(self, pen: Pen) -> None:
        super().__init__(select_on_focus=False, compact=True)
        self.cursor_blink, self._pen, self._is_verbatim = False, pen, False

    def show(self, text: str | None, is_verbatim: bool, column: int, width: int) -> None:
        """Without a text it hides."""
        self._is_verbatim, self.max_length = is_verbatim, None if is_verbatim else _LONGEST_TYPED
        self.display = self.has_focus = text is not None  # the cursor is drawn only with the focus
        self.styles.offset, self.styles.width = (column, 0), width
        if self.value != (text or ""):
            self.value = text or ""
            self.cursor_position = len(self.value)

    def write(self, text: str) -> None:
        if self._is_verbatim:
            text = with_escapes(text, self._pen)
        self.replace(self._pen.spell("".join(filter(str.isprintable, text))), *self.selection)

    def paste(self, text: str) -> None:
        if self._is_verbatim:  # a terminal sends a line break as a carriage return
            self.write(to_edit(with_line_feeds(text).rstrip("\n"), self._pen))
        else:
            self.write(" ".join(text.split()))

    async def edit(self, key: str, character: str | None) -> None:
        if character:
            self.write(character)
        elif key in _EDITS:
            await self.run_action(_EDITS[key])
