"""A numba compiler whose code rounds alike on the run that compiles it and on every later run.

numba keeps a callee both on its own and, optimised again, inside its caller. Freshly compiled code
calls the first copy, and cached code the second. Their sums are ordered differently, and a chain
magnifies that into other draws from the same seed. Here a caller always uses the copy inside it.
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


class SelfContained(Compiler):  # type: ignore[misc]
    """Compile a function together with private copies of all that it calls."""

    def define_pipelines(self) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), self.state.func_id.func_name)
        self.state.library.enable_object_caching()
        return super().define_pipelines()
