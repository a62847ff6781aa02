"""Pickles, which are never opened."""

from pathlib import Path

from memtui.errors import InputError, quoted


def pickle_error(path: Path) -> InputError:
    return InputError(
        f"{quoted(path)} is a pickle (as .pt and .bin are), which can run code and is never opened."
        " Convert it where you trust it: safetensors.torch.save_file(torch.load(PATH,"
        " weights_only=True), 'keys.safetensors')."
    )
