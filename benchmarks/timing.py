"""Timing a call, and the time and memory of a command."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import psutil


def seconds(call: Callable[[], object]) -> float:
    """The wall time of one call."""
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def fastest(calls: dict[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """The best time of each call. They take turns, so that a busy moment on the machine hits all alike."""
    times = [{name: seconds(call) for name, call in calls.items()} for _ in range(rounds)]
    return {name: min(turn[name] for turn in times) for name in calls}


def command(*words: object, cwd: Path | None = None) -> dict[str, float]:
    """Wall time, and the peak resident memory of a command and its children together."""
    started = time.perf_counter()
    peak = 0
    process = psutil.Popen([str(word) for word in words], cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.01 if time.perf_counter() - started < 2 else 0.2)
    if process.returncode:
        raise RuntimeError(f"{words} failed")
    return {"seconds": time.perf_counter() - started, "GB": peak / 1e9}
