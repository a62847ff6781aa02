import shutil
import subprocess

import pytest

from terminal import Terminal

SHELLS = {
    "bash": (["bash", "--norc", "--noprofile", "-i"], "source {}"),
    "zsh": (["zsh", "-f", "-i"], "fpath+=({0.parent}); autoload compinit; compinit -u -D"),
}
COMPLETED = {
    "capa": "capacity",
    "recall --simi": "--similarity",
    "sweep -s swi": "swiglu",
    "--fli": "--flip",
}


@pytest.fixture
def script(command, tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    (path := tmp_path / "_memtui").write_text(command(f"completion {shell}").out)
    return path


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_and_stores(script, shell):
    start, load = SHELLS[shell]
    with Terminal(command=start, HISTFILE="", size=(200, 40)) as terminal:
        terminal.send(load.format(script) + "; echo lo''aded\r")
        terminal.wait_for("loaded")
        for typed, word in COMPLETED.items():
            terminal.send(f"\x15memtui {typed}\t")
            terminal.wait_until(lambda word=word: word in terminal.text, patience=20)


@pytest.mark.parametrize("shell", ["fish"])
def test_fish_offers_them(script, shell):
    for typed, word in COMPLETED.items():
        asked = f"function memtui; end; source {script}; complete -C 'memtui {typed}'"
        assert word in subprocess.check_output([shell, "-N", "-c", asked], text=True)
