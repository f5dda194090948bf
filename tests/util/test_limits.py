"""The limits that the user and the system set."""

import pytest
from helpers import (
    write,
)

from ffmcli.util import cgroups
from ffmcli.util.cgroups import memory_limits
from ffmcli.util.errors import OptionError
from ffmcli.util.memory import parse_size

pytestmark = pytest.mark.filterwarnings("ignore::ffmcli.FfmWarning")


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000"}, [3]),
        ("3:cpu,cpuacct:/a\n2:cpuset:/", {"cpu,cpuacct/a/cpu.cfs_quota_us": "50000"}, [1]),
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "400000"}, [4]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1"}, []),
    ],
)
def test_cpu_quotas(tmp_path, membership, files, quotas):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(membership + "\n")
    for name, text in files.items():
        path = tmp_path / "sys/fs/cgroup" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
        path.with_name("cpu.cfs_period_us").write_text("100000\n")
    assert cgroups.cpu_quotas(tmp_path) == quotas


def test_sizes():
    assert [parse_size(text) for text in ("1.5G", "512mb", "2 KiB", "9")] == [
        3 << 29,
        1 << 29,
        2048,
        9,
    ]
    with pytest.raises(OptionError):
        parse_size("1,5G")


def test_a_parent_groups_limit_counts(tmp_path):
    files = {
        "proc/self/cgroup": "0::/jobs/one\n",
        "sys/fs/cgroup/jobs/one/memory.max": "max\n",
        "sys/fs/cgroup/jobs/memory.max": "1000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write(name, text)
    assert memory_limits(tmp_path) == [1000]
