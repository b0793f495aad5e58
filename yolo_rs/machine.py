"""What this process may use, which in a container is less than the machine has."""

import contextlib
import gc
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

_allowed: list[int] = []


def cores() -> int:
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([own, *_allowed])


def use_at_most(count: int) -> None:
    """For a process that shares its machine. It holds for what is loaded afterwards."""
    import cv2

    _allowed[:] = [count]
    cv2.setNumThreads(count)
    for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
        os.environ[name] = str(count)


def meanwhile(work: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Starts the work on another thread."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work, *arguments)
    pool.shutdown(wait=False)
    return future


def memory() -> int | None:
    """Bytes, where Linux says."""
    if not Path("/proc/meminfo").exists():
        return None
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    group = Path("/sys/fs/cgroup/memory.max")
    limit = group.read_text().strip() if group.exists() else ""
    return min(total, int(limit)) if limit.isdecimal() else total


def memory_in_use() -> int | None:
    """This process's resident bytes, where Linux says."""
    pages = Path("/proc/self/statm")
    return (
        int(pages.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") if pages.exists() else None
    )


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """For making millions of lasting objects, which Python would search for garbage many times."""
    with contextlib.ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield
