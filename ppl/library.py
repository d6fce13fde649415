"""The models that come with the package."""

from pathlib import Path

from ppl import stdlib_models  # type: ignore[attr-defined, unused-ignore]

FOLDER = Path(stdlib_models.__file__).parent


def model_paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.pgm"))}


def sample_data(name: str) -> Path | None:
    """The data file that a library model runs on when it is given none."""
    path = FOLDER / f"{name}.json"
    return path if path.is_file() else None
