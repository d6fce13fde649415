"""Markov chains that are given by their transitions, and PageRank."""

from ppl.markov.chain import Chain
from ppl.markov.ranking import Ranks, pagerank

__all__ = ["Chain", "Ranks", "pagerank"]
