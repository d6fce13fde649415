"""Compiling a kernel with numba. Nothing else imports numba."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, overload, register_jitable, type_callable

from ppl.native import machine, pointers
from ppl.native.simd_building import with_polynomials

_TYPES = {
    "int": types.int64,
    "float": types.float64,
    **{kind: types.CPointer(numba.from_dtype(dtype)) for kind, dtype in pointers.DTYPES.items()},
}
# Sums may be reordered, so that they vectorise; infinities and NaN keep their meaning.
_REGROUPING = {"reassoc", "contract", "nsz"}
# A helper inherits `fastmath` from the kernel that calls it.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


def build(function: Callable[..., float], kinds: list[str], entry: str, keeps_order: bool) -> bytes:
    for helper in pointers.helpers:
        _register(helper)
    options = _OPTIONS | {"fastmath": {"contract"} if keeps_order else _REGROUPING}
    compiled = numba.cfunc(types.float64(*(_TYPES[kind] for kind in kinds)), **options)(function)
    text = with_polynomials(compiled.inspect_llvm()).replace(f'@"{compiled.native_name}"', f"@{entry}")
    return machine.compile_object(text.replace(f"@{compiled.native_name}", f"@{entry}"), [entry])


@cache
def _register(helper: Callable[..., Any]) -> None:
    register_jitable(no_cfunc_wrapper=True, **_OPTIONS)(helper)


def _define_cast(stub: Callable[..., Any], pointer: Any) -> None:
    def typed(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(pointer))

        return pointer(types.int64), emit

    cast = intrinsic(typed)
    # Not inlined by numba, which would then drop stores through the pointer as dead code.
    overload(stub)(lambda address: lambda address: cast(address))


def _stack(_: Any, builder: Any, signature: Any, __: Any) -> Any:
    return cgutils.alloca_once(builder, ir.DoubleType(), size=max(1, signature.args[0].literal_value))


def _shifted(_: Any, pointer: Any, elements: Any) -> Any:
    return pointer(pointer, types.int64), lambda _, builder, __, arguments: builder.gep(arguments[0], [arguments[1]])


def _call(_: Any, address: Any, first: Any, second: Any, number: Any, last: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        target, *passed = arguments
        kind = ir.FunctionType(ir.DoubleType(), [value.type for value in passed])
        return builder.call(builder.inttoptr(target, kind.as_pointer()), passed)

    return types.float64(types.int64, first, second, types.int64, types.unliteral(last)), emit


# Numba links its own copy of a kernel, which never runs, before `with_polynomials` defines these.
for _name in ("vector_exp", "vector_log"):
    binding.add_symbol(_name, 1)
# Lowered in place, since the room must belong to the caller's frame.
type_callable(pointers.stack)(
    lambda _: lambda count: _TYPES["Doubles"] if isinstance(count, types.IntegerLiteral) else None
)
lower_builtin(pointers.stack, types.IntegerLiteral)(_stack)
for _kind in pointers.DTYPES:
    _define_cast(getattr(pointers, f"{_kind.lower()}_at"), _TYPES[_kind])
_shift_intrinsic, _call_intrinsic = intrinsic(_shifted), intrinsic(_call)
overload(pointers.shifted)(lambda pointer, elements: lambda pointer, elements: _shift_intrinsic(pointer, elements))
overload(pointers.call)(
    lambda address, first, second, number, last: (
        lambda address, first, second, number, last: _call_intrinsic(address, first, second, number, last)
    )
)
