"""Cases of a network of tables, written straight into arrays of labels."""

from __future__ import annotations

from collections import defaultdict
from mmap import PAGESIZE
from typing import Any, NamedTuple

import numpy as np

from ppl.backends.weighting import kernels
from ppl.backends.weighting.tables import TableCases
from ppl.compiler.program import Variable
from ppl.factors.graph import FactorGraph
from ppl.ir.operations import Numbers
from ppl.networks.structure import joined, starts_of
from ppl.results.arranging import arrange, labels_of
from ppl.threads import in_threads, thread_count

_BYTES_A_THREAD = 1 << 24


class _Block(NamedTuple):
    """Nodes whose labels have one type, with a row for each element. The `singles` come first."""

    kind: np.dtype
    singles: list[str]
    plated: list[Variable]
    rows: int


class _Labels:
    """For each row of the blocks in turn: its variable, its labels' address, and the bytes in each."""

    def __init__(self, graph: FactorGraph) -> None:
        store, offsets = graph.store, graph.offsets
        self._kept: dict[Variable, Numbers] = {}
        by_kind: dict[np.dtype, list[Variable]] = defaultdict(list)
        for node in sorted(graph.program.nodes, key=lambda node: bool(node.axes)):
            if node.domain:
                labels = labels_of(node.domain, store)
            else:
                low, high = store.limits(node.stored)
                labels = np.arange(int(low), int(high) + 1)
            # Python objects cannot be copied as bytes.
            if not labels.dtype.hasobject:
                self._kept[node] = np.frombuffer(labels.tobytes() + bytes(kernels.PIECE), np.uint8)
                by_kind[labels.dtype].append(node)
        nodes = [node for alike in by_kind.values() for node in alike]
        counts = {node: store.count(node.axes) for node in nodes}
        self.blocks = [
            _Block(
                kind,
                [node.name for node in alike if not node.axes],
                [node for node in alike if node.axes],
                sum(counts[node] for node in alike),
            )
            for kind, alike in by_kind.items()
        ]
        self.variables = joined([offsets[node.stored] + np.arange(counts[node]) for node in nodes])
        self.addresses = joined([np.full(counts[node], self._kept[node].ctypes.data) for node in nodes])
        self.widths = joined([np.full(block.rows, block.kind.itemsize) for block in self.blocks])
        self.left = [
            variable
            for variable in graph.program.variables.values()
            if variable.value.term.is_random and variable not in self._kept
        ]
        # The order of the model's text.
        self.names = dict.fromkeys(name for name, each in graph.program.variables.items() if each.value.term.is_random)


def spelt(source: TableCases, count: int, threads: int | None) -> tuple[dict[str, Any], list[Variable]]:
    """The first `count` cases of each random variable; and which of those are still None, such as the `let`s."""
    graph = source.graph
    if "labels" not in graph.program.memo:
        graph.program.memo["labels"] = _Labels(graph.prior or graph)
    labels: _Labels = graph.program.memo["labels"]
    # One allocation, which the system can then give in large pages. Rows start on whole pieces, with one to spare.
    starts = starts_of((labels.widths * count // kernels.PIECE + 2) * kernels.PIECE)
    room = np.empty(starts[-1], np.uint8)
    threads = thread_count(threads, room.size // _BYTES_A_THREAD)
    _fill(source, labels, room, starts, count, threads)
    found: dict[str, Any] = labels.names.copy()
    done = 0
    for kind, singles, plated, rows in labels.blocks:
        stride = starts[done + 1] - starts[done] if rows else 0
        block = np.ndarray((rows, count), kind, room, starts[done], (stride, kind.itemsize))
        found.update(zip(singles, block))
        first, done = len(singles), done + rows
        for node in plated:
            own = block[first : first + graph.store.count(node.axes)]
            found[node.name], first = arrange(own, node.axes, graph.store, leading=1), first + len(own)
    return found, labels.left


def _fill(source: TableCases, labels: _Labels, room: Numbers, starts: Numbers, count: int, threads: int) -> None:
    outputs = starts + room.ctypes.data

    def write(cases: Numbers) -> None:
        for run, values in source.positions(cases):
            size, done = values.shape[1], int(cases[run.start])
            kernels.spell(
                labels.widths.size, labels.addresses, labels.widths, outputs, values, size, done, labels.variables
            )

    if threads < 2:
        write(np.arange(count))
        return
    shares = np.array_split(np.arange(count), threads)
    # The shares are interleaved, so every thread would otherwise wait for the same fresh pages.
    list(in_threads(lambda part: part[::PAGESIZE].fill(0), np.array_split(room, threads), threads))
    list(in_threads(write, shares, threads))
    # One thread's overrun may have met the start of the next one's share.
    for share in shares[1:]:
        write(share[: kernels.PIECE])
