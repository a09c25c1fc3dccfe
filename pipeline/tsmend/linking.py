"""Makes numba optimise each kernel once, and make machine code for the entries alone.

By itself it links all of a function's callees into it, optimises the whole and makes machine code of it, at every
level of a call tree. That is most of a first compile. This file is all that uses numba's private classes.
"""

from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler


class _Piece(codegen.JITCodeLibrary):  # type: ignore[misc]
    """One kernel's code, without that of its callees. Only a Python caller would read its environment."""

    def finalize(self) -> None:
        names = [variable.name for variable in self._final_module.global_variables if "NumbaEnv" in variable.name]
        environments = "\n".join(f'@"{name}" = common global ptr null' for name in names)
        self._codegen._add_module(binding.parse_assembly(environments))
        self._finalized = True


class _Whole(codegen.JITCodeLibrary):  # type: ignore[misc]
    """An entry's code, with all that it reaches."""

    def finalize(self) -> None:
        reached: dict[Any, None] = {}
        _reach(self, reached)
        self._linking_libraries = list(reached)[-2::-1]  # the linker drops a function that nothing has called so far
        super().finalize()


def _reach(library: Any, reached: dict[Any, None]) -> None:
    """Adds each library after all of its callees."""
    if library not in reached:
        for callee in library._linking_libraries if isinstance(library, _Piece | _Whole) else ():
            _reach(callee, reached)
        reached[library] = None


def _pipeline(kind: type) -> type:
    class Pipeline(compiler.Compiler):  # type: ignore[misc]
        def compile_extra(self, function: Any) -> Any:
            self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

    return Pipeline


AS_PIECE, AS_WHOLE = _pipeline(_Piece), _pipeline(_Whole)
