"""numba compilers whose code rounds alike on the run that compiles it and on every later run.

numba keeps a callee both on its own and, optimised again, inside its caller. Freshly compiled code
calls the first copy, and cached code the second. Their sums are ordered differently, and a chain
magnifies that into other draws from the same seed. Here a caller always uses the copy inside it.
A function that only compiled code calls then needs no first copy, which shortens compiling.
Without this module, a seed gives other draws on the run that compiles than on later ones.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal


class _CalleeLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """Leave this to the caller, which optimises all its callees together."""

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # sets aside the copy that callers take
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = Linkage.available_externally
        super()._finalize_final_module()


class SelfContained(Compiler):  # type: ignore[misc]
    """Compile a function together with private copies of all that it calls."""

    library: Any = _Library

    def define_pipelines(self) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = self.library(codegen, self.state.func_id.func_name)
        self.state.library.enable_object_caching()
        return super().define_pipelines()


class Callee(SelfContained):
    """Compile a function only for its callers to copy, with no machine code of its own."""

    library = _CalleeLibrary
