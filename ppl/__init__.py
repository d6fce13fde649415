"""A small text language for probabilistic graphical models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ppl.garbage import count_as_old, without_collection

with without_collection():
    from ppl.data.partitions import partitions
    from ppl.data.reading import read
    from ppl.errors import DataError, Error, ImpossibleEvidence, Intractable, ModelError, NotConverged
    from ppl.interrupts import Interrupted
    from ppl.model import Model, load, parse
    from ppl.results.assignment import Assignment
    from ppl.results.marginal import Joint, Marginal
    from ppl.results.posterior import Posterior
    from ppl.results.predictions import Predictions
    from ppl.storage.files import reopen
    from ppl.version import __version__

    count_as_old()

if TYPE_CHECKING:
    from ppl.discovery import LearnedModel, chi_square_test, fisher_z_test, g_test, learn_structure, structural_distance
    from ppl.pictures.plotting import plot

__all__ = [
    "Assignment",
    "DataError",
    "Error",
    "ImpossibleEvidence",
    "Interrupted",
    "Intractable",
    "Joint",
    "LearnedModel",
    "Marginal",
    "Model",
    "ModelError",
    "NotConverged",
    "Posterior",
    "Predictions",
    "__version__",
    "chi_square_test",
    "fisher_z_test",
    "g_test",
    "learn_structure",
    "load",
    "parse",
    "partitions",
    "plot",
    "read",
    "reopen",
    "structural_distance",
]


def __getattr__(name: str) -> Any:
    """What few programs need is imported when it is first asked for."""
    if name == "plot":
        return import_module("ppl.pictures.plotting").plot
    if name in ("LearnedModel", "chi_square_test", "fisher_z_test", "g_test", "learn_structure", "structural_distance"):
        return getattr(import_module("ppl.discovery"), name)
    if name in ("markov", "topics"):
        return import_module(f"ppl.{name}")
    raise AttributeError(f"module 'ppl' has no attribute {name!r}")


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext ppl` calls."""
    import_module("ppl.cli.magic").register(shell)
