"""Compile the BPF objects and the benchmark's programs for the wheel: hosts have no compiler."""

import importlib.util
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT))

from scx_policies.errors import ScxError  # noqa: E402


def _module(path: str) -> Any:
    """Loaded by path, since importing the pyctl package could need the run-time dependencies."""
    spec = importlib.util.spec_from_file_location(Path(path).stem, ROOT / path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


compiler = _module("pyctl/compiler.py")
programs = _module("pyctl/bench/programs.py")


class CompileHook(BuildHookInterface):
    _scratch: str | None = None

    def dependencies(self) -> list[str]:
        return [] if compiler.installed_clang() and shutil.which("cc") else ["ziglang"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            self._compile_into(compiler.OBJECTS)
            return
        self._scratch = tempfile.mkdtemp()
        self._compile_into(Path(self._scratch))
        build_data["force_include"] |= {
            self._scratch: "pyctl/objects",
            str(compiler.HEADERS): "pyctl/kit/include",
            str(compiler.EXAMPLE): f"pyctl/kit/{compiler.EXAMPLE.name}",
        }

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._scratch:
            shutil.rmtree(self._scratch)

    def _compile_into(self, folder: Path) -> None:
        for name in compiler.names():
            compiler.build(name, folder)
        current = folder / programs.shipped_folder().name
        for outdated in set(folder.glob("bench-*")) - {current}:
            shutil.rmtree(outdated)
        try:
            programs.build(current)
        except ScxError as error:
            self.app.display_warning(f"{error.cause}\n`scxctl bench` will compile them itself.")
