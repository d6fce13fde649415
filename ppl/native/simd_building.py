"""Numba's type for a vector, and what `simd.py` does with one, in generic LLVM."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, type_callable

from ppl.native import simd, vectors

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_POLYNOMIALS = ("exp", "log")


def _set_up(kind: Any, dtype: Any, width: int) -> None:
    kind.dtype, kind.width = dtype, width
    types.Type.__init__(kind, f"{dtype}x{width}")


def _held(kind: Any, dtype: Any = None) -> Any:
    dtype = kind.dtype if dtype is None else dtype
    if isinstance(dtype, types.Integer):
        return ir.VectorType(ir.IntType(dtype.bitwidth), kind.width)
    return ir.VectorType(ir.DoubleType() if dtype.bitwidth == 64 else ir.FloatType(), kind.width)


def _set_up_model(model: Any, manager: Any, kind: Any) -> None:
    models.PrimitiveModel.__init__(model, manager, kind, _held(kind))


VectorType = type("VectorType", (types.Type,), {"__init__": _set_up})
register_model(VectorType)(type("VectorModel", (models.PrimitiveModel,), {"__init__": _set_up_model}))


class _Call:
    """One use of an operation. `kind` is the type of its vectors."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> None:
        self.context, self.builder, self.types, self.values = context, builder, signature.args, values
        kinds: list[Any] = [each for each in (*signature.args, signature.return_type) if isinstance(each, VectorType)]
        self.kind = kinds[0]
        self.held, self.width = _held(self.kind), self.kind.width

    def shuffled(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))

    def spread(self, value: Any) -> Any:
        one = self.builder.insert_element(ir.Constant(ir.VectorType(value.type, self.width), None), value, _I32(0))
        return self.shuffled(one, one, [0] * self.width)

    def number(self, at: int, dtype: Any = types.int64) -> Any:
        return self.context.cast(self.builder, self.values[at], self.types[at], dtype)

    def vector(self, at: int) -> Any:
        return self.values[at] if self.types[at] == self.kind else self.spread(self.number(at, self.kind.dtype))

    def cells(self) -> Any:
        """What the first two arguments point to, as a vector."""
        first = self.builder.gep(self.values[0], [self.number(1)])
        return self.builder.bitcast(first, _held(self.kind, self.types[0].dtype).as_pointer())

    def converted(self, value: Any, source: Any, target: Any) -> Any:
        if source == target:
            return value
        if isinstance(source, types.Integer):
            name = "sitofp" if source.signed else "uitofp"
        else:
            name = "fptosi" if isinstance(target, types.Integer) else "fpext" if target.bitwidth == 64 else "fptrunc"
        return getattr(self.builder, name)(value, _held(self.kind, target))

    def named(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)

    def masked(self, name: str, result: Any, before: Sequence[Any], after: Sequence[Any]) -> Any:
        numbers = ir.Constant(ir.VectorType(_I64, self.width), list(range(self.width)))
        mask = self.builder.icmp_signed("<", numbers, self.spread(self.number(2)))
        name = f"llvm.masked.{name}.v{self.width}f{self.kind.dtype.bitwidth}.p0"
        return self.named(name, result, *before, self.cells(), _I32(1), mask, *after)

    def picked(self, relation: str, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(relation, a, b), a, b)

    def folded(self, join: Callable[[Any, Any], Any]) -> Any:
        value, width = self.values[0], self.width
        while width > 1:
            width //= 2
            value = join(*(self.shuffled(value, value, range(start, start + width)) for start in (0, width)))
        return self.builder.extract_element(value, _I32(0))

    def first(self, relation: str) -> Any:
        builder, passes = self.builder, self.builder.fcmp_ordered(relation, self.vector(0), self.vector(1))
        return builder.zext(builder.cttz(builder.bitcast(passes, ir.IntType(self.width)), cgutils.false_bit), _I64)


def _define(function: Any, gives: str, emit: Callable[[_Call], Any], *forms: tuple[Any, ...]) -> None:
    """`forms` are the types of arguments that it is defined for."""

    def typed(_: Any, given: Any, __: Any) -> Any:
        kinds: set[Any] = {each for each in given if isinstance(each, VectorType)}
        if function is simd.zeros and isinstance(given[1], types.IntegerLiteral):
            return VectorType(given[0].dtype, given[1].literal_value)(*given)
        if len(kinds) != 1:
            return None
        (kind,) = kinds
        result = {"vector": kind, "number": kind.dtype, "int": types.int64, "nothing": types.none}[gives]
        return result(*map(types.unliteral, given))

    def lowered(context: Any, *others: Any) -> Any:
        value = emit(_Call(context, *others))
        return context.get_dummy_value() if gives == "nothing" else value

    infer_global(function)(type("Template", (AbstractTemplate,), {"generic": typed, "key": function}))
    for form in forms or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *form)(lowered)


def _arithmetic(name: str) -> Callable[[_Call], Any]:
    return lambda call: getattr(call.builder, name)(call.vector(0), call.vector(1), flags=["contract"])


def _load(call: _Call) -> Any:
    return call.converted(call.builder.load(call.cells(), align=1), call.types[0].dtype, call.kind.dtype)


def _store(call: _Call) -> None:
    call.builder.store(call.converted(call.values[2], call.kind.dtype, call.types[0].dtype), call.cells(), align=1)


def _if_less(call: _Call) -> Any:
    a, b, then, otherwise = map(call.vector, range(4))
    return call.builder.select(call.builder.fcmp_ordered("<", a, b), then, otherwise)


def _running_sums(call: _Call) -> Any:
    value, step = call.values[0], 1
    while step < call.width:
        moved = call.shuffled(call.held(None), value, range(call.width - step, 2 * call.width - step))
        value, step = call.builder.fadd(value, moved), 2 * step
    return value


def _prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    place = builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.int64)])
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(place, cgutils.voidptr_t), _I32(0), _I32(3), _I32(1)])
    return context.get_dummy_value()


def _polynomial(name: str) -> Callable[[_Call], Any]:
    return lambda call: call.named(f"vector_{name}", call.held, call.values[0])


def with_polynomials(text: str) -> str:
    """A kernel's LLVM, with the `exp` and `log` of generated code in place of their declarations."""
    held = f"<{vectors.LANES} x double>"
    for name in _POLYNOMIALS:
        text, count = re.subn(rf"^declare .*@vector_{name}\(.*$", "", text, flags=re.MULTILINE)
        if count:
            lines: list[str] = []
            result = vectors.Vectors(_writer(lines)).function(name, "%x")
            body = "\n".join([*lines, f"ret {held} {result}"])
            text += f"define {held} @vector_{name}({held} %x) alwaysinline {{\n{body}\n}}\n"
    return text


def _writer(lines: list[str]) -> Callable[[str], str]:
    def write(instruction: str) -> str:
        lines.append(f"%v{len(lines)} = {instruction}")
        return f"%v{len(lines) - 1}"

    return write


_PAIRS = ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType))
for _name, _operation in {"fadd": "add", "fsub": "sub", "fmul": "mul", "fdiv": "truediv"}.items():
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _operation), "vector", _arithmetic(_name), *_PAIRS)
_define(simd.zeros, "vector", lambda call: call.held(None))
_define(simd.splat, "vector", lambda call: call.vector(0))
_define(simd.positions, "vector", lambda call: call.held([float(at) for at in range(call.width)]))
_define(simd.load, "vector", _load)
_define(simd.store, "nothing", _store)
_define(simd.load_first, "vector", lambda call: call.masked("load", call.held, [], [call.values[3]]))
_define(simd.store_first, "nothing", lambda call: call.masked("store", ir.VoidType(), [call.values[3]], []))
_define(simd.lane, "number", lambda call: call.builder.extract_element(call.values[0], call.number(1)))
_define(simd.larger, "vector", lambda call: call.picked(">", call.vector(0), call.vector(1)))
_define(simd.smaller, "vector", lambda call: call.picked("<", call.vector(0), call.vector(1)))
_define(simd.if_less, "vector", _if_less)
_define(simd.total, "number", lambda call: call.folded(call.builder.fadd))
_define(simd.greatest, "number", lambda call: call.folded(lambda a, b: call.picked(">", a, b)))
_define(simd.running_sums, "vector", _running_sums)
_define(simd.first_above, "int", lambda call: call.first(">"))
_define(simd.first_at_least, "int", lambda call: call.first(">="))
for _name in _POLYNOMIALS:
    _define(getattr(simd, _name), "vector", _polynomial(_name))
type_callable(simd.prefetch)(lambda _: lambda pointer, at: types.none)
lower_builtin(simd.prefetch, types.CPointer, types.Integer)(_prefetch)
