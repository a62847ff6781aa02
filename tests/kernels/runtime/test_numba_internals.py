"""If one of these fails after an upgrade of Numba, fix runtime/numba_internals.py."""

import gc
import pkgutil
import re
from pathlib import Path

import numba
import numpy as np
import pytest

import memtui
import memtui_kernels

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="needs the compiler")
PRIVATE = re.compile(
    r"numba\.(core|np|cpython|misc|parfors|_[a-z])|from numba import .*\b(core|_)"
    r"|\b(cgutils|call_conv|fndesc|_nrt|no_cfunc_wrapper|no_cpython_wrapper"
    r"|disable_compile|get_pointer_to_function)\b"
    r"|\.overloads\b|(?<!self)\._(cache|rebuild|reduce)\b"
)


@pytest.fixture
def internals():
    """Imported late, so that the test of names can still say which one moved."""
    return pkgutil.resolve_name("memtui_kernels.runtime.numba_internals")


def fill(out, value):
    out[0] = value


class DictStore(dict):
    read, write = dict.get, dict.__setitem__


@pytest.mark.parametrize(
    "name",
    [
        "numba.core.caching:NullCache.load_overload",
        "numba.core.caching:NullCache.save_overload",
        "numba.core.callconv:CPUCallConv.call_function",
        "numba.core.callconv:CPUCallConv.get_function_type",
        "numba.core.codegen:JITCodeLibrary._finalize_final_module",
        "numba.core.codegen:JITCodeLibrary._optimize_final_module",
        "numba.core.codegen:JITCodeLibrary._optimize_functions",
        "numba.core.codegen:JITCPUCodegen.magic_tuple",
        "numba.core.codegen:JITCodeLibrary.get_pointer_to_function",
        "numba.core.compiler:CompileResult._rebuild",
        "numba.core.compiler:CompileResult._reduce",
        "numba.core.cpu:CPUTargetOptions._nrt",
        "numba.core.cpu:CPUTargetOptions.no_cfunc_wrapper",
        "numba.core.cpu:CPUTargetOptions.no_cpython_wrapper",
        "numba.core.dispatcher:Dispatcher.disable_compile",
        "numba.core.funcdesc:FunctionDescriptor.llvm_func_name",
        "numba.core.runtime:rtsys.initialize",
        "numba.core.serialize:dumps",
    ],
)
def test_numba_still_has(name):
    try:
        pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        pytest.fail(f"Numba {numba.__version__} has moved {name}; fix numba_internals.py")


def test_a_second_dispatcher_takes_the_code_that_the_first_stored(internals):
    store, out = DictStore(), np.zeros(1)
    first, second = numba.njit(fill), numba.njit(lambda out, value: None)
    for dispatcher in (first, second):
        internals.use_cache(store, dispatcher)
    first(out, 1.0)
    assert len(store) == 1, "Numba no longer saves to dispatcher._cache"
    second(out, 2.0)
    assert out[0] == 2, "Numba no longer loads from dispatcher._cache"


def test_code_is_called_by_its_address_and_with_its_own_types_only(internals):
    call_at, out = internals.call_at, np.zeros(1)
    callee = numba.njit(fill, **internals.NO_REFERENCE_COUNTS, **internals.NO_C_WRAPPER)
    caller = numba.njit(lambda code, out, value: call_at(code, (out, value)))
    signature = numba.typeof(out), numba.float64
    internals.compile_only(caller, (numba.int64, *signature))
    code = internals.entry_point(callee, signature)
    caller(code, out, 3.0)
    assert out[0] == 3
    with pytest.raises(TypeError, match="No matching definition"):
        caller(code, out.astype(np.float32), 3.0)


def test_a_routine_is_optimised_only_as_part_of_its_kernel(internals):
    flags = internals.NO_C_WRAPPER | internals.NO_PYTHON_WRAPPER | internals.ONLY_LINKED
    routine, out = numba.njit(lambda x: x * 7 * 11, **flags), np.zeros(1)

    @numba.njit(**internals.OPTIMISED_ONCE)
    def kernel(out, x):
        out[0] = routine(x)

    kernel(out, 2)
    assert out[0] == 154
    folded = re.compile(r"mul .*, 77\b")
    assert folded.search(*kernel.inspect_llvm().values())
    assert not folded.search(*routine.inspect_llvm().values())


@pytest.mark.parametrize("is_collecting", [True, False])
def test_a_failed_compilation_leaves_numba_and_the_collector_alone(internals, is_collecting):
    resolve = numba.types.Function.get_call_type
    (gc.enable if is_collecting else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            numba.njit(fill, **internals.OPTIMISED_ONCE)(1, 2)
        assert gc.isenabled() == is_collecting
    finally:
        gc.enable()
    assert numba.types.Function.get_call_type is resolve


def test_no_other_module_uses_a_private_name():
    users = [
        path.name
        for package in (memtui, memtui_kernels)
        for path in Path(package.__file__).parent.rglob("*.py")
        if PRIVATE.search(path.read_text("utf-8"))
    ]
    assert users == ["numba_internals.py"]
