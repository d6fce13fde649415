"""Generated functions, gathered into one LLVM text."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ppl.ir.arrays import Array
from ppl.ir.terms import Term
from ppl.native import instructions, vectors
from ppl.native.emit import Slots
from ppl.native.lanes import LaneWriter
from ppl.native.machine import library_of
from ppl.native.statements import Function


class Module(Slots):
    def __init__(
        self, planes: Mapping[Array, int], local: Collection[Array] = (), lengths: Mapping[Array, Term] | None = None
    ) -> None:
        super().__init__(planes, local, lengths or {})
        self._texts: dict[str, str] = {}

    def add(self, function: Function) -> str:
        """Gives the function's name."""
        return self._texts.setdefault(LaneWriter(self).write_function(function), f"f{len(self._texts)}")

    def compile(self, functions: Sequence[Function]) -> list[int]:
        """Their addresses, which are good for as long as this module lives."""
        names = list(map(self.add, functions))
        self._library = library_of(self.text)
        return list(map(self._library.address, names))

    @property
    def text(self) -> str:
        head = "(ptr noalias %state, ptr noalias %env, i64 %unit, ptr noalias %out) nounwind"
        functions = (f"define double @{name}{head} {{\n{body}\n}}\n" for body, name in self._texts.items())
        return instructions.DECLARATIONS + vectors.DECLARATIONS + "".join(functions)
