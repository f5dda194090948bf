"""The limits of this process's control groups and their parents, v1 and v2."""

import os
from collections.abc import Iterator
from pathlib import Path


def folders(controller: str, root: Path) -> Iterator[Path]:
    """Inside a container the group's own folder is often the mount itself, as its last parent."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            # v1 mounts controllers together, and links to that from the name of each.
            for mount in {controllers, controller if controllers else ""}:
                for folder in (Path(group), *Path(group).parents):
                    yield root / "sys/fs/cgroup" / mount / folder.relative_to("/")


def numbers_in(*paths: Path) -> list[int]:
    """Empty if a file is missing, or says that there is no limit."""
    if not all(os.access(path, os.R_OK) for path in paths):
        return []
    words = [word for path in paths for word in path.read_text().split()]
    return [*map(int, words)] if all(map(str.isdigit, words)) else []


def memory_limits(root: Path = Path("/")) -> list[int]:
    return [
        limit
        for folder in folders("memory", root)
        for name in ("memory.max", "memory.limit_in_bytes")
        for limit in numbers_in(folder / name)
    ]


def cpu_quotas(root: Path = Path("/")) -> list[int]:
    """In cores, rounded up."""
    return [
        -(-pair[0] // pair[1])
        for folder in folders("cpu", root)
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
        if len(pair := numbers_in(*(folder / name for name in names))) == 2
    ]
