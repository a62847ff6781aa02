"""Every use of a name that Numba does not document. Look here first when an upgrade breaks."""

import pickle
from typing import Any, Protocol

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import intrinsic

from memtui_kernels.cpu.host import JIT

# Options of `njit`. Each leaves out code that is slow to compile or to run.
NO_C_WRAPPER = {"no_cfunc_wrapper": True}
NO_PYTHON_WRAPPER = {"no_cpython_wrapper": True}
NO_REFERENCE_COUNTS = {"_nrt": False}


class Shelf(Protocol):
    def read(self, variant: str) -> bytes | None: ...

    def write(self, variant: str, payload: bytes) -> None: ...


class _ShelfAsCache(NullCache):
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    def load_overload(self, signature: Any, context: Any) -> Any:
        payload = self._shelf.read(f"{context.codegen().magic_tuple()} {signature}")
        if payload is None:
            return None
        # All that loading needs of `context.refresh()`, which takes a third of a second.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        variant = f"{compiled.codegen.magic_tuple()} {signature}"
        self._shelf.write(variant, dumps(compiled._reduce()))


def keep_in(shelf: Shelf, dispatcher: Any) -> None:
    """Make a dispatcher look on `shelf` before it compiles, and leave there what it compiles."""
    dispatcher._cache = _ShelfAsCache(shelf)


def compile_only(dispatcher: Any, signature: tuple[Any, ...]) -> None:
    """Compile for these types, and refuse any others from now on."""
    dispatcher.compile(signature)
    dispatcher.disable_compile()


def entry_point(dispatcher: Any, signature: tuple[Any, ...]) -> int:
    """The address, for `call_at`, of a function that returns nothing."""
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def _call_compiled(_: Any, code: Any, arguments: Any) -> Any:
    """Call compiled code by its address. By name, LLVM would optimise it three more times."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        shape = context.call_conv.get_function_type(numba.none, arguments)
        function = builder.inttoptr(values[0], shape.as_pointer())
        unpacked = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        context.call_conv.call_function(builder, function, numba.none, arguments, unpacked)

    return numba.void(code, arguments), generate


def _call_interpreted(function: Any, arguments: tuple[Any, ...]) -> None:
    function(*arguments)


call_at = _call_compiled if JIT else _call_interpreted
