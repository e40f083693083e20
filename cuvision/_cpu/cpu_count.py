"""The default number of threads, from the environment, the CPU affinity and cgroup quotas."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MAX_THREADS = 1024


def default_thread_count() -> int:
    if setting := os.environ.get("CUVISION_NUM_THREADS", "").strip():
        if not setting.isdecimal() or not 1 <= int(setting) <= MAX_THREADS:
            raise ValueError(
                f"CUVISION_NUM_THREADS must be an integer from 1 to {MAX_THREADS}, got {setting!r}"
            )
        return int(setting)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [MAX_THREADS, cpus or 1, *cgroup_quotas(Path("/proc/self"))]
    # OMP_NUM_THREADS may list a count for each nesting level. OpenMP itself reports a bad value.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost):
        limits.append(int(outermost))
    return min(limits)


def cgroup_quotas(process: Path) -> Iterator[int]:
    """The CPU quota, rounded up, of each control group that contains a process."""
    for folder in _cgroup_folders(process):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
            words = [word for name in names for word in _read(folder / name).split()]
            # A group with no quota has "max" or -1 here.
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                yield math.ceil(int(words[0]) / int(words[1]))


def _cgroup_folders(process: Path) -> Iterator[Path]:
    """The folders of the process's control groups and of their ancestors, where mounted."""
    groups = {}
    for line in _read(process / "cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(process / "mountinfo").splitlines():
        mount, _, file_system = (part.split() for part in line.partition(" - "))
        if len(mount) > 4 and file_system and file_system[0] in groups:
            group, (root, mount_point) = groups[file_system[0]], mount[3:5]
            # A container mounts its own group, whose path may not lie under the mount's root.
            inner = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            yield from (Path(mount_point, part) for part in (inner, *inner.parents))


def _read(file: Path) -> str:
    try:
        return file.read_text("utf-8", "replace")
    except OSError:
        return ""
