"""The models that come with the package."""

from importlib import import_module
from pathlib import Path

FOLDER = Path(import_module("ppl.stdlib_models").__path__[0])


def model_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.pgm"))}


def sample_data(name: str) -> Path | None:
    """The data file that a library model runs on when it is given none."""
    path = FOLDER / f"{name}.json"
    return path if path.is_file() else None
