"""Pickles, which are never opened."""

from pathlib import Path

from memtui.errors import InputError, quoted

# Training scripts nest the weights beside the optimiser's state, and safetensors takes neither
# tensors that share memory, as tied weights do, nor strided ones.
CONVERSION = (
    "import sys, torch, safetensors.torch as st;"
    " flat = lambda x, n: {n[1:] or 'keys': x.detach().contiguous().clone()} if torch.is_tensor(x)"
    " else {k: t for a in x for k, t in flat(x[a], f'{n}.{a}').items()} if isinstance(x, dict)"
    " else {};"
    " st.save_file(flat(torch.load(sys.argv[1], 'cpu', weights_only=True), ''),"
    " sys.argv[1] + '.safetensors')"
)


def pickle_error(path: Path) -> InputError:
    return InputError(
        f"{quoted(path)} is a pickle (as .pt and .bin are), which can run code and is never opened."
        " Save an array with numpy.save, or convert PyTorch's file where you trust it:"
        f' python -c "{CONVERSION}" FILE'
    )
