"""Each scalar operation as LLVM instructions."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable

from ppl.ir.operations import LARGEST_INTEGER
from ppl.ir.terms import Kind, Term

TYPES = {"real": "double", "int": "i64", "bool": "i1"}
# Writes one instruction, and gives the name of its result.
Write = Callable[[str], str]

_REAL = {
    "add": "fadd",
    "sub": "fsub",
    "mul": "fmul",
    "div": "fdiv",
    "lt": "fcmp olt",
    "le": "fcmp ole",
    "eq": "fcmp oeq",
}
_INTEGER = {"add": "add", "sub": "sub", "mul": "mul", "lt": "icmp slt", "le": "icmp sle", "eq": "icmp eq"}
_INTRINSICS = {"abs": "fabs", "min": "minimum", "max": "maximum"}
_INTRINSICS |= {name: name for name in ("exp", "log", "floor", "ceil", "sin", "cos", "pow", "sqrt", "minnum", "maxnum")}
_LIBM = ("expm1", "log1p", "lgamma", "erf", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan")
_BINARY = ("min", "max", "pow", "minnum", "maxnum")
CHEAP = frozenset({*_REAL, "const", "index", "load", "if", "neg", "not", "abs", "min", "max", "int", "real"})
CHEAP |= {"weigh", "require", "floor", "ceil"}

DECLARATIONS = "".join(
    [f"declare double @{name}(double) nounwind willreturn memory(none)\n" for name in _LIBM]
    + [f"declare double @llvm.{name}.f64({'double, ' * (op in _BINARY)}double)\n" for op, name in _INTRINSICS.items()]
)


def literal(value: float, kind: Kind = "real") -> str:
    if kind == "real":
        return "0x" + struct.pack(">d", value).hex()
    return str(int(value)) if kind == "int" else str(bool(value)).lower()


_ZERO, _ONE = literal(0), literal(1)


def convert(write: Write, value: str, source: Kind, target: Kind) -> str:
    """For a value that is known to fit."""
    if source == target:
        return value
    if target == "bool":
        return write(f"fcmp one double {value}, {_ZERO}" if source == "real" else f"icmp ne i64 {value}, 0")
    how = {("bool", "int"): "zext", ("bool", "real"): "uitofp", ("int", "real"): "sitofp", ("real", "int"): "fptosi"}
    return write(f"{how[source, target]} {TYPES[source]} {value} to {TYPES[target]}")


def operate(write: Write, op: str, kind: Kind, x: str, y: str = "") -> str:
    """`kind` is that of the operands."""

    def real(op: str, x: str, y: str = "") -> str:
        return operate(write, op, "real", x, y)

    def select(condition: str, then: str, otherwise: str, kind: Kind = kind) -> str:
        return write(f"select i1 {condition}, {TYPES[kind]} {then}, {TYPES[kind]} {otherwise}")

    if op == "int" and kind == "real":
        x = real("minnum", real("maxnum", x, literal(-LARGEST_INTEGER)), literal(LARGEST_INTEGER))
    match op:
        case "int" | "real":
            return convert(write, x, kind, "int" if op == "int" else "real")
        case "not":
            return write(f"xor i1 {x}, true")
        case "require":
            return select(x, _ZERO, literal(-math.inf), "real")
        case _ if kind == "int":
            return _on_integers(write, op, x, y)
        case _ if op in _REAL:
            return write(f"{_REAL[op]} double {x}, {y}")
        case "neg":
            return write(f"fneg double {x}")
        case "weigh":
            return select(real("eq", x, _ZERO), _ZERO, real("mul", x, y))
        case "mod":
            rest = write(f"frem double {x}, {y}")
            has_other_sign = real("lt", select(real("lt", y, _ZERO), real("neg", rest), rest), _ZERO)
            return select(has_other_sign, real("add", rest, y), rest)
        case "log1m":
            return real("log1p", real("neg", x))
        case "sigmoid":
            return real("div", _ONE, real("add", _ONE, real("exp", real("neg", x))))
        case "softplus":
            return real("add", real("maxnum", x, _ZERO), real("log1p", real("exp", real("neg", real("abs", x)))))
    name = f"llvm.{_INTRINSICS[op]}.f64" if op in _INTRINSICS else op
    return write(f"call double @{name}(double {x}{f', double {y}' * (op in _BINARY)})")


def _on_integers(write: Write, op: str, x: str, y: str) -> str:
    def on(op: str, x: str, y: str = "") -> str:
        return _on_integers(write, op, x, y)

    def select(condition: str, then: str, otherwise: str) -> str:
        return write(f"select i1 {condition}, i64 {then}, i64 {otherwise}")

    match op:
        case "neg":
            return on("sub", "0", x)
        case "abs":
            return on("max", x, on("neg", x))
        case "min" | "max":
            return select(on("lt", x, y), *((x, y) if op == "min" else (y, x)))
        case "within":
            return on("max", on("min", x, on("sub", y, "1")), "0")
        case "mod":
            divisor = select(on("le", on("abs", y), "1"), "1", y)
            return write(f"srem i64 {on('add', write(f'srem i64 {x}, {divisor}'), divisor)}, {divisor}")
    return write(f"{_INTEGER[op]} i64 {x}, {y}")


def power(write: Write, x: str, exponent: Term) -> str | None:
    """Small constant powers without a call."""
    if exponent.op != "const" or abs(exponent.value) not in (0.5, 1, 2, 3, 4):
        return None
    size = abs(exponent.value)
    result = operate(write, "sqrt", "real", x) if size == 0.5 else x
    for _ in range(int(size) - 1):
        result = operate(write, "mul", "real", result, x)
    return operate(write, "div", "real", _ONE, result) if exponent.value < 0 else result


def is_cheap(term: Term) -> bool:
    return term.op in CHEAP or (term.op == "pow" and term.args[1].op == "const" and term.args[1].value == 2)
