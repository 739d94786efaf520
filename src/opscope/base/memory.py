"""How much memory this process may use."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path


def memory_limit() -> int:
    """The least of the machine's memory, a container's limit, and `ulimit -v` or `-d`, in bytes."""
    try:
        import resource
    except ImportError:  # Windows
        return sys.maxsize

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            group = Path("/sys/fs/cgroup", controller, name.lstrip("/"))
            for folder in (group, *group.parents):
                files = (folder / "memory.max", folder / "memory.limit_in_bytes")
                texts = (file.read_text().strip() for file in files if file.exists())
                limits += (int(text) for text in texts if text.isdecimal())
    return min(limit for limit in limits if limit > 0)
