"""Kernels: Python functions that numba compiles once for this machine.

Their object code is cached on disk and loaded without numba, whose import takes longer than most runs. So a kernel
takes only numbers and pointers, returns a float, and neither allocates nor raises. Nothing checks its bounds.
"""

from __future__ import annotations

import ctypes
import hashlib
import sys
import threading
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, ParamSpec

from ppl.cache import cache_folder
from ppl.ir.operations import Numbers
from ppl.native.pointers import DTYPES
from ppl.progress import announce
from ppl.saving import read_sealed, write_sealed

P = ParamSpec("P")
_NUMBERS: dict[str, Any] = {"int": ctypes.c_int64, "float": ctypes.c_double}

ENTRY = "kernel"
_building = threading.Lock()


def address_of(array: Numbers) -> int:
    # Twice as quick as NumPy's way, which small calls feel.
    if array.size and (flags := array.flags).writeable and flags.c_contiguous:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return int(array.ctypes.data)


class Kernel(Generic[P]):
    """`variant` tells apart kernels that one factory makes with different constants.

    Unless it `keeps_order`, its sums and products may be regrouped.
    """

    def __init__(self, function: Callable[P, float], variant: object = "", keeps_order: bool = False) -> None:
        self.keeps_order = keeps_order
        self.function, self.name = function, f"{function.__module__}.{function.__name__}{variant}"
        self.kinds: list[str] = [kind for name, kind in function.__annotations__.items() if name != "return"]
        # Taken on import, or an edit made later would label the old code as the new.
        self._source = _source_digest(function.__module__)

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> float:
        """Runs without the interpreter's lock."""
        values = list(arguments)
        for at, kind in enumerate(self.kinds):
            if kind in DTYPES:
                array: Any = values[at]
                assert array.dtype == DTYPES[kind] and array.flags.c_contiguous, f"argument {at} of {self.name}"
                values[at] = address_of(array)
        return float(self._callable(*values))

    @cached_property
    def _callable(self) -> Any:
        types = [_NUMBERS.get(kind, ctypes.c_void_p) for kind in self.kinds]
        return ctypes.CFUNCTYPE(ctypes.c_double, *types)(self.address)

    @property
    def address(self) -> int:
        with _building:
            return self._loaded[1]

    @cached_property
    def _loaded(self) -> tuple[Any, int]:
        from ppl.native import machine

        # Numbers are compiled in, and may have been imported from any folder.
        numbers = {name: value for name, value in self.function.__globals__.items() if isinstance(value, int | float)}
        stamp = f"{self.name} {self._source} {numbers} {machine.processor()} {sys.platform}"
        digest = hashlib.sha256(stamp.encode()).hexdigest()
        path = cache_folder() / "kernels" / f"{self.function.__name__}-{digest[:24]}"
        code = read_sealed(path)
        if code is None:
            from ppl.native.building import build

            announce(f"compiling the `{self.function.__name__}` kernel for this machine, once")
            code = build(self.function, self.kinds, ENTRY, self.keeps_order)
            write_sealed(path, code)
        library = machine.Library(code)
        return library, library.address(ENTRY)


@cache
def _source_digest(module: str) -> str:
    """Covers the kernel's own folder and this one, which hold every helper that it may use."""
    folders = {Path(sys.modules[module].__file__ or "").parent, Path(__file__).parent}
    paths = [path for folder in sorted(folders) for path in sorted(folder.glob("[!.]*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
