"""What was learned besides the model, and how its comments say it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from ppl.formats.notes import Notes

Edge = tuple[str, str]


@dataclass(frozen=True)
class Findings:
    """Each edge is a (parent, child) pair, as the model has it."""

    headline: str
    edges: list[Edge]
    undetermined: list[Edge]
    left_out: dict[str, str]
    notes: list[str]
    blankets: dict[str, set[str]] | None
    confidence: dict[Edge, float] | None
    direction_confidence: dict[Edge, float] | None

    def remarks(self) -> list[str]:
        return [*(f"Left out `{name}`: {reason}." for name, reason in self.left_out.items()), *self.notes]

    def comments(self) -> dict[str, Notes]:
        """By node. The empty name is the network's."""
        notes = defaultdict[str, Notes](Notes)
        for line in (self.headline, *self.remarks()):
            notes[""].add("description", line)
        for parent, child in self.undetermined:
            notes[child].add("description", f"{parent} -- {child}: direction undetermined by the data")
        if self.confidence and self.direction_confidence:
            for edge in self.edges:
                joined, directed = self.confidence[edge], self.direction_confidence[edge]
                shares = f"{joined:.0%} of bootstrap samples, this way in {directed:.0%}"
                notes[edge[1]].add("description", f"{edge[0]} -> {edge[1]}: joined in {shares}")
        return dict(notes)
