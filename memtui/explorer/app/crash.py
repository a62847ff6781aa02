"""All that we use of Textual's private names. It has no public hook for an uncaught error."""

from textual.app import App


class QuietApp(App[None], inherit_bindings=False):
    """On an error it restores the terminal and prints nothing, so the caller can say one line."""

    crash: BaseException | None = None

    def _handle_exception(self, error: Exception) -> None:
        self.crash = self.crash or error
        super()._handle_exception(error)
        self._exit_renderables.clear()
