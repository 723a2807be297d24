"""A wrapper that lets a model hold the user's functions and still be pickled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Function:
    """A user's callable, which pickles even if it is a lambda or a closure."""

    call: Callable[..., Any]

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _unpickle, (cloudpickle.dumps(self.call),)


def _unpickle(pickled: bytes) -> Function:
    import cloudpickle

    return Function(cloudpickle.loads(pickled))
