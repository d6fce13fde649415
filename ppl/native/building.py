"""Compiling a kernel with numba. Nothing else imports numba."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, register_jitable, type_callable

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
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_rewrites": True}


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


def _define(stub: Callable[..., Any], typed: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """It is written in place, since numba takes a hundredth of a second or more over any function of its own."""
    type_callable(stub)(lambda _: typed)
    lower_builtin(stub, types.VarArg(types.Any))(emit)


def _integer(context: Any, builder: Any, signature: Any, values: Any, at: int) -> Any:
    return context.cast(builder, values[at], signature.args[at], types.int64)


def _cast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = _integer(context, builder, signature, values, 0)
    return builder.inttoptr(address, context.get_value_type(signature.return_type))


def _stack(_: Any, builder: Any, signature: Any, __: Any) -> Any:
    return cgutils.alloca_once(builder, ir.DoubleType(), size=max(1, signature.args[0].literal_value))


def _shifted(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [_integer(context, builder, signature, values, 1)])


def _call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, number = (_integer(context, builder, signature, values, at) for at in (0, 3))
    passed = [values[1], values[2], number, values[4]]
    kind = ir.FunctionType(ir.DoubleType(), [value.type for value in passed])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), passed)


def _always(kind: Any) -> Callable[[Any], Any]:
    return lambda address: kind


# Numba links its own copy of a kernel, which never runs, before `with_polynomials` defines these.
for _name in ("vector_exp", "vector_log"):
    binding.add_symbol(_name, 1)
_define(pointers.stack, lambda count: _TYPES["Doubles"] if isinstance(count, types.IntegerLiteral) else None, _stack)
_define(pointers.shifted, lambda pointer, elements: pointer, _shifted)
_define(pointers.call, lambda address, first, second, number, last: types.float64, _call)
for _kind in pointers.DTYPES:
    _define(getattr(pointers, f"{_kind.lower()}_at"), _always(_TYPES[_kind]), _cast)
