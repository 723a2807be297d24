"""Timing, and the way that figures are written."""

import time


def best_of(repeats, function):
    """Return the least time of some calls, and the answer."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        answer = function()
        times.append(time.perf_counter() - start)
    return min(times), answer


def figure(value):
    """Write a number with two significant digits, or as a whole number from 10 up."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def duration(seconds):
    return f"{figure(seconds)} s" if seconds >= 1 else f"{figure(1000 * seconds)} ms"


def multiple(ratio, target=None):
    """Write a ratio with its target; a miss is in bold."""
    text = f"{figure(ratio)}×" + (f" ({target:g})" if target else "")
    return f"**{text}**" if ratio < (target or 1) else text
