"""A call whose data is `ppl.partitions`. The caller holds the first of them alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from ppl.compiler.program import Program
from ppl.data.columns import Columns
from ppl.data.domains import OpenDomain
from ppl.data.lengthening import values_in, written_terms
from ppl.data.ordering import ascending
from ppl.data.partitions import Partitions, sources_in
from ppl.data.sources import Overrides
from ppl.errors import ModelError
from ppl.ir.arrays import Domain, Fact, Given
from ppl.ir.operations import REDUCTIONS
from ppl.questions.asking import Call, Compilations
from ppl.questions.sending import Sent, sources_of
from ppl.workers import Shards

# For a model and some of its data, the open domains that all the partitions must lay out alike.
Survey = Callable[[Compilations, Call], Mapping[str, OpenDomain]]


def _with_tables(sources: list[Any]) -> list[Any]:
    return [each.select() if isinstance(each, Columns) else each for each in sources]


def _read(sent: Sent, header: str | None) -> list[Any]:
    found = sources_of(sent.call.data, sent.compiled().plain.program, header, is_partition=True)
    return _with_tables(found)


def _surveyed(sent: Sent, survey: Survey, header: str | None) -> Mapping[str, OpenDomain]:
    return survey(sent.compiled(), sent.with_data(_read(sent, header)).call)


def _united(name: str, found: Sequence[OpenDomain]) -> OpenDomain:
    """In the order that the whole data would give, if it has one."""
    first = found[0]
    if all(each.members == first.members for each in found) or first.measured_from:
        return first
    if all(each.is_counted for each in found):
        return max(found, key=lambda each: len(each.members))
    cast = (lambda member: member) if all(each.is_numeric for each in found) else str
    labels = list(dict.fromkeys(cast(member) for each in found for member in each.members))
    ordered = ascending(name, labels) if first.values_of else None
    are_sorted = all(list(each.members) == sorted(each.members, key=cast) for each in found)
    members = tuple(ordered or (sorted(labels) if are_sorted else labels))
    return replace(first, members=members, is_counted=False, was_sorted=any(each.was_sorted for each in found))


def refuse_totals(program: Program, plates: Sequence[Domain], only_of_inputs: bool = False) -> None:
    """Each partition would take a plate's length, or a sum or mean along it, from its own rows alone."""
    for term, span in written_terms(program):
        for plate in plates:
            sources = [array for array in plate.size.arrays if isinstance(array.source, Fact | Given)]
            for part in (part for source in sources for part in values_in(term, source)):
                is_total = part.op in REDUCTIONS and part.args[0] is plate.size
                is_length = part.op == "load" and part.value in sources
                if (is_total and not (part.is_random or part.indices)) if only_of_inputs else is_length:
                    message = f"this depends on the whole of `{plate}`, but each partition has only a part of it"
                    raise ModelError(message, span, "work that number out beforehand, and give it as `data`")


class Partitioned:
    """`call` has the `first` partition as its data, and `parts` has the data of each. `header` names the weights."""

    def __init__(self, compilations: Compilations, call: Call, survey: Survey, header: str | None = None) -> None:
        given, program = sources_in(call.data), compilations.plain.program
        found = [each for each in given if isinstance(each, Partitions)]
        if call.workers is None:
            raise ModelError("partitions are read by workers", help="give an `executor`, or `--scheduler`")
        if len(found) > 1:
            raise ModelError("the data has several lists of partitions", help="give one, with a list for each part")
        shared = _with_tables(sources_of([each for each in given if each is not found[0]], program, header))
        names = {name for each in shared if isinstance(each, Mapping) for name in each}
        for node in (node for node in program.nodes if node.name in names):
            cure = "put it in a partition"
            raise ModelError(f"{node} is given beside the partitions, so it would count once for each", help=cure)
        workers, sent, parts = call.workers, Sent.of(compilations, call), found[0].parts
        with closing(Shards(workers, [partial(Sent, *sent.with_data(parts[0]))])) as one:
            first = [*one.each(_read, header)[0], *shared]
        domains = Overrides(own := survey(compilations, replace(call, data=first, workers=None)))
        if own.keys() - names and parts[1:]:
            with closing(
                Shards(workers, [partial(Sent, *sent.with_data([each, *shared])) for each in parts[1:]])
            ) as rest:
                others = rest.each(_surveyed, survey, header)
            domains |= {
                name: _united(name, [own[name], *(each[name] for each in others if name in each)]) for name in own
            }
        self.call = replace(call, data=[*first, domains])
        self.parts = [[part, *shared, domains] for part in parts]
