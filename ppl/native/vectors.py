"""Each operation on several values at once, with `exp` and `log` as polynomials that are right to about an ulp."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ppl.ir.terms import Kind
from ppl.native.instructions import BINARY, INTRINSICS, Instructions

LANES = 8
_REALS = f"<{LANES} x double>"
_WHOLE = ("abs", "min", "max", "floor", "ceil", "sqrt", "minnum", "maxnum")
DECLARATIONS = "".join(
    [
        f"declare {_REALS} @llvm.{INTRINSICS[op]}.v{LANES}f64({f'{_REALS}, ' * (op in BINARY)}{_REALS})\n"
        for op in _WHOLE
    ]
    + [
        f"declare {held} @llvm.masked.load.v{LANES}{name}.p0(ptr, i32, <{LANES} x i1>, {held})\n"
        for held, name in ((_REALS, "f64"), (f"<{LANES} x i64>", "i64"))
    ]
    + [
        f"declare {_REALS} @llvm.fmuladd.v{LANES}f64({_REALS}, {_REALS}, {_REALS})\n",
        f"declare double @llvm.vector.reduce.fadd.v{LANES}f64(double, {_REALS})\n",
    ]
)
# log(2) in two parts, of which the first is short enough to be multiplied exactly.
_LOG_2_HEAD = math.floor(math.log(2) * 2**32) / 2**32
_LOG_2_TAIL = 1.9082149292705877e-10
# Adding this rounds a double to a whole number, and leaves that in its last bits.
_ROUNDER = 1.5 * 2.0**52
_ROOT_HALF_BITS, _LEAST_NORMAL = 0x3FE6A09E667F3BCD, 2.0**-1022


class Vectors(Instructions):
    def __init__(self, write: Callable[[str], str]) -> None:
        super().__init__(write)
        self._single = Instructions(write)

    def type(self, kind: Kind) -> str:
        return f"<{LANES} x {self._single.type(kind)}>"

    def literal(self, value: float, kind: Kind = "real") -> str:
        return f"splat ({self._single.type(kind)} {self._single.literal(value, kind)})"

    def spread(self, value: str, kind: Kind) -> str:
        held = self.type(kind)
        first = self.write(f"insertelement {held} poison, {self._single.type(kind)} {value}, i64 0")
        return self.write(f"shufflevector {held} {first}, {held} poison, <{LANES} x i32> zeroinitializer")

    def lanes(self, vector: str, kind: Kind = "real") -> list[str]:
        return [self.write(f"extractelement {self.type(kind)} {vector}, i64 {lane}") for lane in range(LANES)]

    def joined(self, values: Sequence[str], kind: Kind = "real") -> str:
        vector, one = "poison", self._single.type(kind)
        for lane, value in enumerate(values):
            vector = self.write(f"insertelement {self.type(kind)} {vector}, {one} {value}, i64 {lane}")
        return vector

    def masked_load(self, pointer: str, mask: str, kind: Kind) -> str:
        held, name = self.type(kind), f"llvm.masked.load.v{LANES}{'f' if kind == 'real' else 'i'}64.p0"
        return self.write(
            f"call {held} @{name}(ptr {pointer}, i32 8, {self.type('bool')} {mask}, {held} zeroinitializer)"
        )

    def total(self, vector: str) -> str:
        return self.write(f"call reassoc double @llvm.vector.reduce.fadd.v{LANES}f64(double -0.0, {_REALS} {vector})")

    def special(self, address: str, *values: str) -> str:
        return self.joined([self._single.special(address, *each) for each in zip(*map(self.lanes, values))])

    def function(self, op: str, *values: str) -> str:
        own: dict[str, Callable[..., str]] = {"exp": self._exp, "log": self._log, "log1p": self._log1p}
        if op in own:
            return own[op](*values)
        if op in _WHOLE:
            return self._intrinsic(INTRINSICS[op], *values)
        return self.joined([self._single.function(op, *each) for each in zip(*map(self.lanes, values))])

    def _intrinsic(self, name: str, *values: str) -> str:
        return self.write(f"call {_REALS} @llvm.{name}.v{LANES}f64({', '.join(f'{_REALS} {x}' for x in values)})")

    def _fused(self, *parts: str | float) -> str:
        """The first times the second, plus the third."""
        return self._intrinsic("fmuladd", *(x if isinstance(x, str) else self.literal(x) for x in parts))

    def _polynomial(self, x: str, coefficients: Sequence[float]) -> str:
        """Lowest first. Pairs are joined level by level, so that few steps wait for each other."""
        parts: list[str | float] = list(coefficients)
        while len(parts) > 1:
            pairs = [self._fused(high, x, low) for low, high in zip(parts[::2], parts[1::2])]
            parts, x = [*pairs, *parts[2 * len(pairs) :]], self.real("mul", x, x)
        return str(parts[0])

    def _recast(self, value: str, source: Kind, target: Kind) -> str:
        return self.write(f"bitcast {self.type(source)} {value} to {self.type(target)}")

    def _bits(self, op: str, x: str, number: int) -> str:
        return self.on_integers(op, x, self.literal(number, "int"))

    def _exp(self, x: str) -> str:
        real, literal = self.real, self.literal
        for limit, is_low in ((literal(-750), True), (literal(710), False)):
            x = self.select(real("lt", *((x, limit) if is_low else (limit, x))), limit, x)
        shifted = self._fused(x, 1 / math.log(2), _ROUNDER)
        whole = real("sub", shifted, literal(_ROUNDER))
        rest = self._fused(whole, -_LOG_2_TAIL, self._fused(whole, -_LOG_2_HEAD, x))
        series = self._polynomial(rest, [1 / math.factorial(power) for power in range(2, 14)])
        result = real("add", self._fused(series, real("mul", rest, rest), rest), literal(1))
        # The power of 2 goes in as two halves, since the whole may be beyond a double's exponent.
        power = self.on_integers(
            "sub", self._recast(shifted, "real", "int"), self._recast(literal(_ROUNDER), "real", "int")
        )
        half = self._bits("ashr", power, 1)
        for part in (half, self.on_integers("sub", power, half)):
            result = real(
                "mul", result, self._recast(self._bits("shl", self._bits("add", part, 1023), 52), "int", "real")
            )
        return result

    def _log(self, x: str) -> str:
        real, literal = self.real, self.literal
        is_tiny = real("lt", x, literal(_LEAST_NORMAL))
        bits = self._recast(self.select(is_tiny, real("mul", x, literal(2.0**54)), x), "real", "int")
        power = self._bits("ashr", self._bits("sub", bits, _ROOT_HALF_BITS), 52)
        near_one = self._recast(self.on_integers("sub", bits, self._bits("shl", power, 52)), "int", "real")
        whole = real("sub", self.convert(power, "int", "real"), self.select(is_tiny, literal(54), literal(0)))
        # log(1 + f) is 2 atanh(s), and 2 s is f - s f.
        f = real("sub", near_one, literal(1))
        s = real("div", f, real("add", f, literal(2)))
        square = real("mul", s, s)
        excess = self._fused(self._polynomial(square, [2 / odd for odd in range(3, 23, 2)]), square, real("neg", f))
        result = self._fused(
            whole, _LOG_2_HEAD, real("add", f, self._fused(s, excess, real("mul", whole, literal(_LOG_2_TAIL))))
        )
        edge = self.select(real("eq", x, literal(0)), literal(-math.inf), literal(math.nan))
        return self.select(real("lt", literal(0), x), self.select(real("lt", x, literal(math.inf)), result, x), edge)

    def _log1p(self, x: str) -> str:
        """What the sum lost to rounding is put back. That is so little that a rough slope spares a division."""
        real, one = self.real, self.literal(1)
        total = real("add", one, x)
        lost = real("sub", x, real("sub", total, one))
        is_near = real("lt", real("abs", x), one)
        slope = self.select(real("lt", x, self.literal(0)), real("sub", one, x), self._fused(x, -0.5, 1))
        return self._fused(
            self.select(is_near, lost, self.literal(0)), self.select(is_near, slope, one), self._log(total)
        )
