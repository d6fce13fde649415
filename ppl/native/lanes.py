"""Loops whose turns run side by side in vectors.

Inside one, a term that reads the loop's index is a vector, and any other is a single value. Both branches of an `if`
are worked out. The last vector may have spare lanes, so every array that it reads in a row needs `LANES` spare cells.
"""

from __future__ import annotations

import math

from ppl.ir.arrays import Array
from ppl.ir.formulas import absolute, exp, log, weigh
from ppl.ir.terms import ONE, ZERO, Kind, Term, apply, as_written, cast, choose, index, is_nonnegative
from ppl.native.emit import Slots, Writer, used_in
from ppl.native.instructions import Instructions
from ppl.native.statements import Put, Repeat
from ppl.native.vectors import LANES, Vectors

_NO_LANE = index("no lane")
_NUMBERS = "<" + ", ".join(f"i64 {lane}" for lane in range(LANES)) + ">"


class LaneWriter(Writer):
    def __init__(self, slots: Slots) -> None:
        super().__init__(slots)
        self.vectors, self.lane = Vectors(self.write), _NO_LANE
        # Of the loop: the first lane's number, a mask of the lanes that count, and the sums that stay in registers.
        self.first = self.live = ""
        self.sums: dict[tuple[Array, Term, int], str] = {}

    def instructions(self, term: Term) -> Instructions:
        return self.vectors if self.lane in term.indices else self.single

    def operand(self, term: Term, of: Term) -> str:
        return self.wide(term) if self.lane in of.indices else self.value(term)

    def wide(self, term: Term) -> str:
        if term.op == "const":
            return self.vectors.literal(term.value, term.kind)
        return self.value(term) if self.lane in term.indices else self.vectors.spread(self.value(term), term.kind)

    def compute(self, term: Term) -> str:
        if self.lane not in term.indices or self.plane_of(term):
            return super().compute(term)
        if term.op == "if":
            test, then, otherwise = map(self.wide, term.args)
            return self.vectors.select(test, then, otherwise, term.kind)
        lowered = _lowered(term)
        return super().compute(term) if lowered is None else self.wide(lowered)

    def start_of(self, address: Term) -> Term | None:
        """The address less the lane's number, if neighbouring lanes have neighbouring cells."""
        if address is self.lane:
            return ZERO
        for own, other in (address.args, address.args[::-1]) if address.op == "add" else ():
            if self.lane not in other.indices and (start := self.start_of(own)) is not None:
                return start + other
        return None

    def row(self, array: Array, start: Term, plane: int) -> str:
        return self.write(f"getelementptr double, ptr {self.pointer(array, start, plane)}, i64 {self.first}")

    def cells(self, array: Array, address: Term, plane: int) -> list[str]:
        base, places = self.pointer(array, ZERO, plane), self.vectors.lanes(self.wide(address), "int")
        if (start := self.column_start(address)) is not None:
            # Loading each one again is quicker than taking a vector apart.
            places = [
                self.write(f"load i64, ptr {self.write(f'getelementptr i64, ptr {start}, i64 {lane}')}")
                for lane in range(LANES)
            ]
        return [self.write(f"getelementptr double, ptr {base}, i64 {place}") for place in places]

    def column_start(self, address: Term) -> str | None:
        is_listed = address.op == "load" and address.value not in self.slots.planes
        start = self.start_of(address.args[0]) if is_listed else None
        return None if start is None else self.row(address.value, start, 0)

    def fetch(self, array: Array, address: Term, plane: int, kind: Kind) -> str:
        if self.lane not in address.indices:
            return super().fetch(array, address, plane, kind)
        if (start := self.start_of(address)) is None:
            cells = self.cells(array, address, plane)
            return self.vectors.joined([self.write(f"load {self.single.type(kind)}, ptr {at}") for at in cells], kind)
        if array in self.slots.lengths:
            place, length = self.wide(address), self.wide(self.slots.lengths[array])
            is_inside = self.write(f"icmp ult {self.vectors.type('int')} {place}, {length}")
            return self.vectors.masked_load(self.row(array, start, plane), is_inside, kind)
        found = self.write(f"load {self.vectors.type(kind)}, ptr {self.row(array, start, plane)}, align 8")
        # What lies beyond a node's last element must not become an address.
        is_position = array.kind != "real" and array in self.slots.planes
        return self.vectors.select(self.live, found, self.vectors.literal(0)) if is_position else found

    def repeat(self, statement: Repeat, written: set[Array]) -> None:
        if not statement.is_wide:
            return super().repeat(statement, written)
        (over, size, body, _), vectors, held = statement, self.vectors, self.vectors.type("real")
        for put in body:
            if isinstance(put, Put) and put.adds and over not in put.address.indices:
                cell = self.sums.setdefault(
                    (put.array, put.address, put.plane), self.write(f"alloca {held}", self.entry)
                )
                self.lines.append(f"store {held} zeroinitializer, ptr {cell}")
        with self.loop(over, size, used_in(body), written, LANES):
            self.lane, self.first = over, self.known[over]
            self.known[over] = vectors.on_integers("add", vectors.spread(self.first, "int"), _NUMBERS)
            self.live = self.value(over < size)
            self.run(body)
        sums, self.sums, self.lane = self.sums, {}, _NO_LANE
        for (array, address, plane), cell in sums.items():
            self.add_at(self.pointer(array, address, plane), vectors.total(self.write(f"load {held}, ptr {cell}")))

    def put(self, statement: Put) -> None:
        if self.lane is _NO_LANE:
            return super().put(statement)
        (array, address, value, adds, plane), vectors = statement, self.vectors
        found, held = self.wide(cast(value, "real")), vectors.type("real")
        found = vectors.select(self.live, found, vectors.literal(0)) if adds else found
        start, cell = self.start_of(address), self.sums.get((array, address, plane))
        if cell or start is not None:
            cell = cell or self.row(array, ZERO if start is None else start, plane)
            before = self.write(f"load {held}, ptr {cell}, align 8")
            found = vectors.real("add", before, found) if adds else vectors.select(self.live, found, before)
            self.lines.append(f"store {held} {found}, ptr {cell}, align 8")
        elif self.lane not in address.indices:
            self.add_at(self.pointer(array, address, plane), vectors.total(found))
        else:
            assert adds, "spare lanes would overwrite a cell"
            for pointer, part in zip(self.cells(array, address, plane), vectors.lanes(found)):
                self.add_at(pointer, part)


def _lowered(term: Term) -> Term | None:
    """In terms of `exp` and `log`. A logistic density and its slope then share one of each, whatever their signs."""
    x = term.args[0] if term.args else ZERO
    if term.op in ("softplus", "sigmoid"):
        small = exp(-absolute(x.args[0] if x.op == "neg" else x))
        if term.op == "sigmoid":
            return choose(x < 0, small, 1.0) * as_written("div", ONE, 1 + small)
        return choose(x < 0, 0.0, x) + as_written("log1p", small)
    if term.op != "pow" or (term.args[1].op == "const" and abs(term.args[1].value) in (0.5, 1, 2, 3, 4)):
        return None
    power = term.args[1]
    size = exp(weigh(power, log(absolute(x))))
    if is_nonnegative(x):
        return size
    parity = power - 2 * apply("floor", power / 2)
    return choose(x < 0, choose(parity.equals(0), size, choose(parity.equals(1), -size, math.nan)), size)
