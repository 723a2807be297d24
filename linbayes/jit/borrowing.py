"""Pass a named tuple through compiled code as one pointer.

numba copies every field and counts every array at each call. Passing the sampler's records that way
makes small problems, such as 442 rows by 10 columns, two to three times slower.
"""

from typing import Any

from numba import config, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model


class Borrowed(types.Type):  # type: ignore[misc]
    """A pointer to a named tuple on the stack of a function that is still running."""

    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"Borrowed({record})")


class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = Borrowed

    def generic_resolve(self, kind: Borrowed, name: str) -> Any:
        return kind.record[kind.record.fields.index(name)]


def _field(context: Any, builder: Any, kind: Borrowed, pointer: Any, name: str) -> Any:
    position = kind.record.fields.index(name)
    record = builder.bitcast(pointer, context.get_value_type(kind.record).as_pointer())
    value = builder.load(cgutils.gep_inbounds(builder, record, 0, position))
    if not isinstance(kind.record[position], types.Array):
        return value
    array = context.make_array(kind.record[position])(context, builder, value)
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()


def _borrow(_: Any, record: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, values[0]), cgutils.voidptr_t)

    return Borrowed(record)(record), emit


def _refuse(record: Any) -> Any:
    raise RuntimeError(
        "Markov chains run only as compiled code, but NUMBA_DISABLE_JIT is set. Unset it."
    )


register_model(Borrowed)(models.OpaqueModel)
infer_getattr(_Fields)
lower_getattr_generic(Borrowed)(_field)
borrow = _refuse if config.DISABLE_JIT else intrinsic(_borrow)
"""Return a read-only pointer to an argument, which its caller keeps alive."""
