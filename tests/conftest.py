import signal
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"
# A shell's background job starts with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference answers, which is kept beside the project and not in it."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference data, in a folder `shared` beside the project")
    return SHARED
