"""Where the parser's tables and the compiled kernels are kept between runs."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("PPL_CACHE_DIR"):
        return Path(chosen)
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")
    return Path(base, "ppl")
