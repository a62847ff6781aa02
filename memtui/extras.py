"""The install: its version, its optional parts, and how to add one."""

import functools
import json
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from memtui.errors import InputError

VERSION = "0.1.0"

# extra: (what it is for, the modules that it brings)
_EXTRAS = {
    "formats": ("reading this format", ("gguf", "pyarrow")),
    "hub": ("an hf: source", ("huggingface_hub",)),
    "plot": ("a figure", ("matplotlib",)),
    "models": ("running a model", ("torch", "transformers")),
}
_FOR_MODELS = (3, 11)  # the oldest Python


def installed() -> dict[str, bool]:
    """Whether each extra's modules are there. None of them is imported."""
    return {extra: all(map(find_spec, modules)) for extra, (_, modules) in _EXTRAS.items()}


@functools.cache
def _recorded(name: str) -> str:
    """A file that the installer left in our metadata, or nothing."""
    from importlib import metadata

    found = next(iter(metadata.distributions(name="memtui")), None)
    return (found and found.read_text(name)) or ""


def _requirement(extras: str) -> list[str]:
    """memtui with these extras, from wherever it came (PEP 610)."""
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    origin = json.loads(_recorded("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return [f"memtui[{extras}] @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"]
    if not (url := origin.get("url")):
        return [f"memtui[{extras}]=={VERSION}" if _recorded("INSTALLER") else f".[{extras}]"]
    if not url.startswith("file:"):
        return [f"memtui[{extras}] @ {url}"]
    editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
    return [*editable, f"{url2pathname(urlsplit(url).path)}[{extras}]"]


def _pip_install(*arguments: str) -> str:
    """Into the environment that memtui runs in, whichever pip is first on the path."""
    if _recorded("INSTALLER").strip() == "uv":
        return shlex.join(["uv", "pip", "install", "-p", sys.executable, *arguments])
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])


def upgrade_line(package: str) -> str:
    return _pip_install("-U", package)


def install_line(extra: str) -> str:
    """The command that adds an extra, for the way that memtui was installed."""
    if Path(sys.prefix, "uv-receipt.toml").exists():
        command = ["uv", "tool", "install"]
    elif Path(sys.prefix, "pipx_metadata.json").exists():
        command = ["pipx", "install", "--force"]
    else:
        return _pip_install(*_requirement(extra))
    # These two keep only the extras that they are given.
    wanted = [name for name, is_there in installed().items() if is_there or name == extra]
    return shlex.join([*command, *_requirement(",".join(wanted))])


def lacking(extra: str, *modules: str, purpose: str = "") -> str:
    """What to install, if the extra or those of its `modules` that are named are not there."""
    usual, brought = _EXTRAS[extra]
    if not (missing := [name for name in modules or brought if find_spec(name) is None]):
        return ""
    if extra == "models" and sys.version_info < _FOR_MODELS:
        return (
            f"{purpose or usual} needs Python {'.'.join(map(str, _FOR_MODELS))} or later, as"
            f" Transformers does; install memtui there, with the {extra} extra."
        )
    return f"{purpose or usual} needs {' and '.join(missing)}; run: {install_line(extra)}"


def require(extra: str, *modules: str, purpose: str = "") -> None:
    if advice := lacking(extra, *modules, purpose=purpose):
        raise InputError(advice)
