"""Patches CuPy when a program imports it, and not before: most programs never do."""

import importlib.machinery
import importlib.util
import os
import sys
import warnings
from pathlib import Path


def _import_emulator():
    """The emulator's package as `emulator`, since a user's own `tests` may hide the project's."""
    spec = importlib.util.spec_from_file_location(
        "emulator", Path(__file__).parents[1] / "__init__.py"
    )
    sys.modules["emulator"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["emulator"])


class _PatchOnImport:
    def find_spec(self, name, path=None, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "cupy" else None
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_patch(module):
                # CuPy's ROCm build has functions named as CUDA's. Those of a torch that is
                # already loaded must not take their place.
                flags = sys.getdlopenflags()
                sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
                try:
                    with warnings.catch_warnings():  # a real CuPy may be installed behind this one
                        warnings.filterwarnings("ignore", r"(?s).*multiple CuPy packages")
                        execute(module)
                finally:
                    sys.setdlopenflags(flags)
                importlib.import_module("emulator.patches").apply()

            spec.loader.exec_module = execute_and_patch
        return spec


_import_emulator()
sys.meta_path.insert(0, _PatchOnImport())
