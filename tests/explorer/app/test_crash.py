"""If one of these fails, Textual has moved something: fix QuietApp."""

import pytest
from textual.app import App

from memtui.explorer.app import ExplorerApp, QuietApp


@pytest.mark.parametrize("name", ["_handle_exception", "_exit_renderables"])
def test_textual_still_has(name):
    assert hasattr(App(), name)


def test_an_error_is_kept_and_not_printed(capfd):
    class Broken(QuietApp):
        def on_mount(self):
            self.set_timer(30, self.exit)
            raise ZeroDivisionError

    app = Broken()
    app.run(headless=True)
    assert isinstance(app.crash, ZeroDivisionError)
    assert capfd.readouterr() == ("", "")


def test_the_explorers_private_methods_override_none_of_textuals():
    class Bare(App):
        pass

    ours = {name for name in vars(ExplorerApp) if name.startswith("_")} - set(vars(Bare))
    assert "_paint" in ours
    assert ours & set(dir(App())) <= {"__init__"}
