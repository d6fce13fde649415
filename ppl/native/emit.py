"""Terms and statements to LLVM text."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count

from ppl.ir.arrays import Array
from ppl.ir.evaluate import empty_value
from ppl.ir.operations import REDUCTIONS, SPECIAL
from ppl.ir.terms import Kind, Term, cast, subterms
from ppl.native.instructions import Instructions, is_cheap
from ppl.native.statements import OUT, UNIT, VALUE, Call, Function, Put, Repeat, SolveMatrix, Statement, When, plane_of

# What an element of `env` is: an array in some plane, or the address of a named function.
Slot = tuple[Array, int] | str


class Slots:
    """`planes` gives the highest plane that each array in the state has. The `local` arrays lie in `out`.

    An array in `lengths` may be read in rows that run past either end, where it gives 0.
    """

    def __init__(self, planes: Mapping[Array, int], local: Collection[Array], lengths: Mapping[Array, Term]) -> None:
        self.lengths = lengths
        self.planes, self.local = {**planes, **dict.fromkeys(local, VALUE)}, local
        self.slots: dict[Slot, int] = {}


class Writer:
    def __init__(self, slots: Slots) -> None:
        self.slots, self.single = slots, Instructions(self.write)
        self.entry: list[str] = ["entry:"]
        self.lines: list[str] = []
        self.block = "entry"
        self.names = count()
        # The terms whose values are at hand here.
        self.known: dict[Term, str] = {UNIT: "%unit"}
        self.bases: dict[Slot, str] = {}

    def write_function(self, function: Function) -> str:
        self.run(function.body)
        self.lines.append(f"ret double {self.value(cast(function.result, 'real'))}")
        return "\n".join(self.entry + self.lines)

    def write(self, instruction: str, lines: list[str] | None = None) -> str:
        name = f"%v{next(self.names)}"
        (self.lines if lines is None else lines).append(f"{name} = {instruction}")
        return name

    def start(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer, self.known = self.known, dict(self.known)
        yield
        self.known = outer

    def forget(self, is_stale: Callable[[Term], bool]) -> None:
        self.known = {term: name for term, name in self.known.items() if not is_stale(term)}

    def forget_reads(self, written: set[Array]) -> None:
        self.forget(lambda term: not written.isdisjoint(term.arrays))

    # Memory.

    def base(self, slot: Slot) -> str:
        if slot not in self.bases:
            number = self.slots.slots.setdefault(slot, len(self.slots.slots))
            pointer = self.write(f"getelementptr i64, ptr %env, i64 {number}", self.entry)
            if isinstance(slot, tuple) and slot[0] in self.slots.planes:
                offset = self.write(f"load i64, ptr {pointer}", self.entry)
                home = "%out" if slot[0] in self.slots.local else "%state"
                self.bases[slot] = self.write(f"getelementptr double, ptr {home}, i64 {offset}", self.entry)
            else:
                self.bases[slot] = self.write(f"load ptr, ptr {pointer}", self.entry)
        return self.bases[slot]

    def pointer(self, array: Array, address: Term, plane: int = VALUE) -> str:
        base = "%out" if array is OUT else self.base((array, plane))
        return self.write(f"getelementptr double, ptr {base}, i64 {self.value(address)}")

    def fetch(self, array: Array, address: Term, plane: int, kind: Kind) -> str:
        return self.write(f"load {self.single.type(kind)}, ptr {self.pointer(array, address, plane)}")

    def load(self, term: Term, plane: int = VALUE) -> str:
        array = term.value
        held: Kind = "real" if plane or array.kind == "real" or array in self.slots.planes else "int"
        found = self.fetch(array, term.args[0], plane, held)
        return self.instructions(term).convert(found, held, "real" if plane else array.kind)

    def add_at(self, pointer: str, value: str) -> None:
        total = self.single.real("add", self.write(f"load double, ptr {pointer}"), value)
        self.lines.append(f"store double {total}, ptr {pointer}")

    def plane_of(self, term: Term) -> int:
        return plane_of(term, self.slots.planes)

    # Terms.

    def instructions(self, term: Term) -> Instructions:
        """Those that `term` is worked out with."""
        return self.single

    def operand(self, term: Term, of: Term) -> str:
        return self.value(term)

    def value(self, term: Term) -> str:
        if term.op == "const":
            return self.single.literal(term.value, term.kind)
        if term not in self.known:
            name = self.compute(term)
            self.known[term] = name
        return self.known[term]

    def compute(self, term: Term) -> str:
        op, args, own = term.op, term.args, self.instructions(term)
        if op == "load":
            return self.load(term)
        if plane := self.plane_of(term):
            return self.load(args[0], plane)
        if op == "if":
            return self.choice(term)
        if op in REDUCTIONS:
            return self.reduction(term)
        if op == "pow" and (result := own.power(self.operand(args[0], term), args[1])):
            return result
        values = [self.operand(arg, term) for arg in args]
        return own.special(self.base(op), *values) if op in SPECIAL else own.operate(op, args[0].kind, *values)

    def is_light(self, term: Term) -> bool:
        """Whether it is safe, and cheaper than a jump, to work `term` out even if it is not needed."""
        new = (part for part in subterms(term, lambda part: part not in self.known) if part not in self.known)
        return all(at < 16 and (is_cheap(part) or self.plane_of(part)) for at, part in enumerate(new))

    def choice(self, term: Term) -> str:
        condition, kind, number = self.value(term.args[0]), self.single.type(term.kind), next(self.names)
        if all(map(self.is_light, term.args[1:])):
            then, otherwise = map(self.value, term.args[1:])
            return self.write(f"select i1 {condition}, {kind} {then}, {kind} {otherwise}")
        self.lines.append(f"br i1 {condition}, label %then{number}, label %else{number}")
        arrivals = []
        for block, branch in zip(("then", "else"), term.args[1:]):
            self.start(f"{block}{number}")
            with self.scope():
                arrivals.append(f"[{self.value(branch)}, %{self.block}]")
            self.lines.append(f"br label %join{number}")
        self.start(f"join{number}")
        return self.write(f"phi {kind} {', '.join(arrivals)}")

    def reduction(self, term: Term) -> str:
        own, (size, body) = self.instructions(term), term.args
        kind = own.type(term.kind)
        total = self.write(f"alloca {kind}", self.entry)
        self.lines.append(f"store {kind} {own.literal(empty_value(term), term.kind)}, ptr {total}")
        with self.loop(term.value, size, [body], set()):
            value = self.operand(body, term)
            joined = own.operate(REDUCTIONS[term.op][0], term.kind, self.write(f"load {kind}, ptr {total}"), value)
            self.lines.append(f"store {kind} {joined}, ptr {total}")
        return self.write(f"load {kind}, ptr {total}")

    @contextmanager
    def loop(self, over: Term, size: Term, used: Iterable[Term], written: set[Array], step: int = 1) -> Iterator[None]:
        """What the body uses and does not change is worked out before it."""
        limit, number = self.value(size), next(self.names)
        counter = self.write("alloca i64", self.entry)
        self.forget_reads(written)

        def is_steady(term: Term) -> bool:
            is_bound = over not in term.indices and all(index in self.known for index in term.indices)
            return is_bound and not term.may_stray and written.isdisjoint(term.arrays)

        def varies(term: Term) -> bool:
            return term not in self.known and not is_steady(term) and not self.plane_of(term)

        for term in used:
            for part in [part for part in subterms(term, varies) if is_steady(part)]:
                self.value(part)
        self.lines += [f"store i64 0, ptr {counter}", f"br label %test{number}"]
        self.start(f"test{number}")
        position = self.write(f"load i64, ptr {counter}")
        self.lines.append(
            f"br i1 {self.write(f'icmp slt i64 {position}, {limit}')}, label %body{number}, label %done{number}"
        )
        self.start(f"body{number}")
        with self.scope():
            self.forget(lambda term: over in term.indices)
            self.known[over] = position
            yield
        self.lines += [
            f"store i64 {self.write(f'add nsw i64 {position}, {step}')}, ptr {counter}",
            f"br label %test{number}",
        ]
        self.start(f"done{number}")

    # Statements.

    def put(self, statement: Put) -> None:
        array, address, value, adds, plane = statement
        result, pointer = self.value(cast(value, "real")), self.pointer(array, address, plane)
        if adds:
            self.add_at(pointer, result)
        else:
            self.lines.append(f"store double {result}, ptr {pointer}")

    def repeat(self, statement: Repeat, written: set[Array]) -> None:
        with self.loop(statement.over, statement.size, used_in(statement.body), written):
            self.run(statement.body)

    def run(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            parts = list(_nested([statement]))
            written = {part.array for part in parts if isinstance(part, Put)}
            written.update(array for part in parts if isinstance(part, SolveMatrix) for array, _ in part.places)
            written.update(self.slots.local if any(isinstance(part, Call) for part in parts) else ())
            match statement:
                case Put():
                    self.put(statement)
                case Repeat():
                    self.repeat(statement, written)
                case When(condition, body):
                    number = next(self.names)
                    self.lines.append(f"br i1 {self.value(condition)}, label %then{number}, label %join{number}")
                    self.start(f"then{number}")
                    with self.scope():
                        self.run(body)
                    self.lines.append(f"br label %join{number}")
                    self.start(f"join{number}")
                case SolveMatrix(function, places, order):
                    passed = "".join(f"ptr {self.pointer(*place)}, " for place in places)
                    self.write(f"call double {self.base(function)}({passed}i64 {self.value(order)})")
                case Call(address, record, result):
                    kernel = self.write(f"inttoptr i64 {self.value(address)} to ptr")
                    found = self.write(
                        f"call double {kernel}(ptr %state, ptr {self.base((record, VALUE))}, i64 0, ptr %out)"
                    )
                    self.lines.append(f"store double {found}, ptr {self.base((result, VALUE))}")
            self.forget_reads(written)


def used_in(statements: Sequence[Statement]) -> list[Term]:
    return [field for part in _nested(statements) for field in part if isinstance(field, Term)]


def _nested(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Repeat | When):
            yield from _nested(statement.body)
