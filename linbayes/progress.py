"""One progress bar for each call, which names the phase that the work is in.

Any code may open a phase, and phases nest. The outermost one starts a thread that draws the bar
once the call has lasted two seconds. A phase that is silenced silences all those inside it.
"""

import inspect
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any

DELAY, REFRESH = 2.0, 0.2


@dataclass(eq=False)
class Phase:
    """A stretch of work. One without a `unit` is not counted, and one that is `lent` not drawn."""

    label: str
    total: int | None = None
    unit: str = ""
    lent: bool = False
    done: int = 0
    started: float = field(default_factory=time.monotonic)

    def update(self, count: int = 1) -> None:
        """Count some more units as done."""
        self.done += count

    def restart(self, label: str, total: int | None = None) -> None:
        """Go on to another stretch of work, under a new name."""
        self.label, self.total, self.done, self.started = label, total, 0, time.monotonic()


# An entry for each function that numba is compiling now.
_compiling: list[None] = []
# The open phases of the present call: None outside any call, and False if it is silenced.
_open: ContextVar[list[Phase] | bool | None] = ContextVar("phases", default=None)


@cache
def watch_compiler() -> None:
    """Have the bar say so whenever numba compiles."""
    from numba.core import event

    class Watcher(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            _compiling.append(None)

        def on_end(self, _: Any) -> None:
            del _compiling[-1:]

    event.register("numba:compile", Watcher())


def _line(phases: list[Phase], seconds: float) -> str:
    """Describe the outermost phase that has a total, or else the innermost."""
    from tqdm import tqdm

    if _compiling:
        return f"Compiling: {tqdm.format_interval(seconds)}"
    if not phases or phases[-1].lent:
        return ""
    phase = next((each for each in phases if each.total), phases[-1])
    if not phase.unit:
        return f"{phase.label}: {tqdm.format_interval(seconds)}"
    elapsed = time.monotonic() - phase.started
    return str(
        tqdm.format_meter(phase.done, phase.total, elapsed, 79, phase.label, unit=phase.unit)
    )


def _draw(phases: list[Phase], finished: threading.Event) -> None:
    started = time.monotonic()
    if finished.wait(DELAY):
        return
    from tqdm import tqdm

    shown = ""
    with tqdm(bar_format="{desc}", leave=False) as bar:
        while not finished.is_set():
            if (line := _line(phases.copy(), time.monotonic() - started)) != shown:
                bar.set_description_str(shown := line)
            finished.wait(REFRESH)


@contextmanager
def _call(show: bool) -> Iterator[None]:
    """Silence what follows, or start its bar if it has none yet."""
    if show and _open.get() is not None:
        yield
        return
    phases, finished = list[Phase](), threading.Event()
    drawer = threading.Thread(target=_draw, args=(phases, finished), daemon=True)
    with ExitStack() as stack:
        stack.callback(_open.reset, _open.set(show and phases))
        if show:
            drawer.start()
            stack.callback(drawer.join)
            stack.callback(finished.set)
        yield


@contextmanager
def progress(
    label: str, total: int | None = None, unit: str = "", show: bool = True
) -> Iterator[Phase]:
    """Open a phase of the present call."""
    with _call(show):
        phases, phase = _open.get(), Phase(label, total, unit)
        phases = phases if isinstance(phases, list) else []
        phases.append(phase)
        try:
            yield phase
        finally:
            phases.remove(phase)


@contextmanager
def lent_bar(label: str) -> Iterator[bool]:
    """Open a phase, and yield whether another library should draw the bar for it."""
    watch_compiler()
    with progress(label) as phase:
        phases = _open.get()
        phase.lent = isinstance(phases, list) and not any(each.total for each in phases)
        yield phase.lent


def shows_progress[**P, R](label: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Run a function as a phase, which its argument `progressbar` can silence."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)

        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            given = dict(zip(signature.parameters, args, strict=False)) | kwargs
            with progress(label, show=bool(given.get("progressbar", True))):
                return function(*args, **kwargs)

        return call

    return decorate
