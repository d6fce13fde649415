"""A small text language for probabilistic graphical models."""

from ppl.data.reading import read
from ppl.errors import DataError, Error, ImpossibleEvidence, Intractable, ModelError, NotConverged
from ppl.model import Model, load, parse
from ppl.results.marginal import Joint, Marginal
from ppl.results.posterior import Assignment, Posterior
from ppl.results.predictions import Predictions
from ppl.storage.files import reopen

__version__ = "0.2.0"
__all__ = [
    "Assignment",
    "DataError",
    "Error",
    "ImpossibleEvidence",
    "Intractable",
    "Joint",
    "Marginal",
    "Model",
    "ModelError",
    "NotConverged",
    "Posterior",
    "Predictions",
    "load",
    "parse",
    "read",
    "reopen",
]


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext ppl` calls."""
    from ppl.cli.magic import register

    register(shell)
