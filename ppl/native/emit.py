"""Terms and statements to LLVM text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count

from ppl.ir.arrays import Array, MatrixFunction
from ppl.ir.evaluate import empty_value
from ppl.ir.operations import REDUCTIONS, SPECIAL
from ppl.ir.terms import Term, cast, subterms
from ppl.native.instructions import DECLARATIONS, TYPES, convert, is_cheap, literal, operate, power
from ppl.native.statements import LOG, LOG1M, OUT, UNIT, VALUE, Function, Put, Repeat, SolveMatrix, Statement, When

# What an element of `env` is: an array in some plane, or the address of a named function.
Slot = tuple[Array, int] | str


class Module:
    """`planes` gives the highest plane that each array in the state has."""

    def __init__(self, planes: Mapping[Array, int]) -> None:
        self.planes = planes
        self.slots: dict[Slot, int] = {}
        self._texts: dict[str, str] = {}

    def add(self, function: Function) -> str:
        """Gives the function's name."""
        return self._texts.setdefault(_Writer(self).write_function(function), f"f{len(self._texts)}")

    @property
    def text(self) -> str:
        head = "(ptr noalias %state, ptr noalias %env, i64 %unit, ptr noalias %out) nounwind"
        return DECLARATIONS + "".join(
            f"define double @{name}{head} {{\n{body}\n}}\n" for body, name in self._texts.items()
        )


class _Writer:
    def __init__(self, module: Module) -> None:
        self.module = module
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
            number = self.module.slots.setdefault(slot, len(self.module.slots))
            pointer = self.write(f"getelementptr i64, ptr %env, i64 {number}", self.entry)
            if isinstance(slot, tuple) and slot[0] in self.module.planes:
                offset = self.write(f"load i64, ptr {pointer}", self.entry)
                self.bases[slot] = self.write(f"getelementptr double, ptr %state, i64 {offset}", self.entry)
            else:
                self.bases[slot] = self.write(f"load ptr, ptr {pointer}", self.entry)
        return self.bases[slot]

    def pointer(self, array: Array, address: Term, plane: int = VALUE) -> str:
        base = "%out" if array is OUT else self.base((array, plane))
        return self.write(f"getelementptr double, ptr {base}, i64 {self.value(address)}")

    def load(self, term: Term, plane: int = VALUE) -> str:
        array, pointer = term.value, self.pointer(term.value, term.args[0], plane)
        if plane or array.kind == "real" or array in self.module.planes:
            return convert(
                self.write, self.write(f"load double, ptr {pointer}"), "real", "real" if plane else array.kind
            )
        return convert(self.write, self.write(f"load i64, ptr {pointer}"), "int", array.kind)

    def plane_of(self, term: Term) -> int:
        """The plane that already holds `term`, if it is the log of a load; else 0."""
        if term.op not in ("log", "log1m") or term.args[0].op != "load" or term.args[0].value is OUT:
            return 0
        plane = LOG if term.op == "log" else LOG1M
        return plane if plane <= self.module.planes.get(term.args[0].value, plane) else 0

    # Terms.

    def value(self, term: Term) -> str:
        if term.op == "const":
            return literal(term.value, term.kind)
        if term not in self.known:
            name = self.compute(term)
            self.known[term] = name
        return self.known[term]

    def compute(self, term: Term) -> str:
        op, args = term.op, term.args
        if op == "load":
            return self.load(term)
        if plane := self.plane_of(term):
            return self.load(args[0], plane)
        if op == "if":
            return self.choice(term)
        if op in REDUCTIONS:
            return self.reduction(term)
        if op == "pow" and (result := power(self.write, self.value(args[0]), args[1])):
            return result
        values = [self.value(arg) for arg in args]
        if op in SPECIAL:
            passed = "".join(f"double {value}, " for value in values)
            return self.write(f"call double {self.base(op)}({passed}i32 0) nounwind willreturn memory(none)")
        return operate(self.write, op, args[0].kind, *values)

    def is_light(self, term: Term) -> bool:
        """Whether it is safe, and cheaper than a jump, to work `term` out even if it is not needed."""
        new = (part for part in subterms(term, lambda part: part not in self.known) if part not in self.known)
        return all(at < 16 and (is_cheap(part) or self.plane_of(part)) for at, part in enumerate(new))

    def choice(self, term: Term) -> str:
        condition, kind, number = self.value(term.args[0]), TYPES[term.kind], next(self.names)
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
        kind, (size, body) = TYPES[term.kind], term.args
        total = self.write(f"alloca {kind}", self.entry)
        self.lines.append(f"store {kind} {literal(empty_value(term), term.kind)}, ptr {total}")
        with self.loop(term.value, size, [body], set()):
            value = self.value(body)
            joined = operate(
                self.write, REDUCTIONS[term.op][0], term.kind, self.write(f"load {kind}, ptr {total}"), value
            )
            self.lines.append(f"store {kind} {joined}, ptr {total}")
        return self.write(f"load {kind}, ptr {total}")

    @contextmanager
    def loop(self, over: Term, size: Term, used: Iterable[Term], written: set[Array]) -> Iterator[None]:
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
            f"store i64 {self.write(f'add nsw i64 {position}, 1')}, ptr {counter}",
            f"br label %test{number}",
        ]
        self.start(f"done{number}")

    # Statements.

    def run(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            written = {part.array for part in _nested([statement]) if isinstance(part, Put | SolveMatrix)}
            match statement:
                case Put(array, address, value, adds):
                    result, pointer = self.value(cast(value, "real")), self.pointer(array, address)
                    if adds:
                        result = operate(self.write, "add", "real", self.write(f"load double, ptr {pointer}"), result)
                    self.lines.append(f"store double {result}, ptr {pointer}")
                case Repeat(over, size, body):
                    used = [field for part in _nested(body) for field in part if isinstance(field, Term)]
                    with self.loop(over, size, used, written):
                        self.run(body)
                case When(condition, body):
                    number = next(self.names)
                    self.lines.append(f"br i1 {self.value(condition)}, label %then{number}, label %join{number}")
                    self.start(f"then{number}")
                    with self.scope():
                        self.run(body)
                    self.lines.append(f"br label %join{number}")
                    self.start(f"join{number}")
                case SolveMatrix(array, address):
                    assert isinstance(array.source, MatrixFunction)
                    function, operand = array.source
                    passed = f"ptr {self.pointer(operand, address)}, ptr {self.pointer(array, address)}"
                    self.write(f"call double {self.base(function)}({passed}, i64 {self.value(array.axes[-1].size)})")
            self.forget_reads(written)


def _nested(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Repeat | When):
            yield from _nested(statement.body)
