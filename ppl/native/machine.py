"""LLVM text to code in this process."""

from __future__ import annotations

import ctypes
import os
import re
import threading
from collections.abc import Collection
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

_lock = threading.RLock()
_MODULES_KEPT, _USES_OF_A_BUILDER = 64, 32


@cache
def processor() -> tuple[str, str]:
    """The name and the features to compile for. `PPL_CPU=generic` holds code to the base instruction set."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # No other name is passed on, since LLVM ends the process over one that it does not know.
    if os.environ.get("PPL_CPU") == "generic":
        return "generic", ""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _target() -> Any:
    name, features = processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=2, codemodel="jitdefault", jit=True)


class _Optimiser:
    """llvmlite never frees 1.5 KB of a pass builder, and each use makes one a little slower. So it serves a few."""

    def __init__(self, level: int) -> None:
        self._level, self._uses, self.target = level, 0, _target()

    def run(self, module: Any) -> None:
        if not self._uses % _USES_OF_A_BUILDER:
            options = llvm.create_pipeline_tuning_options(speed_level=self._level)
            options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
            self._builder = llvm.create_pass_builder(self.target, options)
        self._uses += 1
        passes = self._builder.getModulePassManager()
        passes.run(module, self._builder)
        # Closing it frees nothing, as llvmlite's empty `_dispose` hides this one: 60 KB for each model.
        NewPassManager._dispose(passes)
        passes.detach()


_optimiser = cache(_Optimiser)


def compile_object(text: str, exported: Collection[str] | None = None) -> bytes:
    """With `exported`, the text is already optimised, and all else in it is dropped unless they use it."""
    with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        optimiser = _optimiser(2 if exported else 1)
        module.triple, module.data_layout = optimiser.target.triple, str(optimiser.target.target_data)
        for value in [*module.functions, *module.global_variables] if exported else ():
            if not value.is_declaration and value.name not in (exported or ()):
                value.linkage = "internal"
        module.verify()
        optimiser.run(module)
        for function in module.functions:
            if function.is_declaration and function.name.startswith(("numba_", "NRT_", "Py", "_Py")):
                raise RuntimeError(f"a kernel may not allocate or raise, but one needs {function.name}")
        return bytes(optimiser.target.emit_object(module))


class Library:
    """Loaded object code. Its addresses are good for as long as it lives."""

    def __init__(self, code: bytes) -> None:
        with _lock:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        with _lock:
            return int(self._engine.get_function_address(name))


@lru_cache(_MODULES_KEPT)
def library_of(text: str) -> Library:
    return Library(compile_object(text))


@cache
def special_address(name: str) -> int:
    """The address of SciPy's C function of doubles. It takes one more argument, an integer that it ignores."""
    from scipy.special import cython_special

    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule_pointer = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    for key, capsule in cython_special.__pyx_capi__.items():
        signature = capsule_name(capsule)
        is_named = key.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name
        if is_named and re.match(rb"double \((double, )+int\b", signature):
            return int(capsule_pointer(capsule, signature))
    raise RuntimeError(f"this SciPy does not export {name}")
