import os
import subprocess
import sys

import pytest

import kerosene_async as ka
from kerosene_async._platform import _cores
from kerosene_async._platform._cores import cpu_quota


@pytest.fixture(autouse=True)
def no_limit_of_this_machine(monkeypatch):
    monkeypatch.delenv("PYTHON_CPU_COUNT", raising=False)
    monkeypatch.setattr(_cores, "cpu_quota", lambda: None)


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)


@pytest.mark.parametrize(("text", "workers"), [("4", 4), (" 4 ", 4), ("4\n", 4), ("0", 0), ("1024", 1024)])
def test_the_variable_sets_the_default(text, workers, monkeypatch):
    monkeypatch.setenv("KEROSENE_THREADS", text)
    assert ka.default_workers() == workers


@pytest.mark.parametrize("text", ["", "  "])
@pytest.mark.parametrize(("cores", "workers"), [(1, 1), (2, 1), (8, 7)])
def test_unset_it_is_the_usable_cores_less_one(text, cores, workers, monkeypatch):
    monkeypatch.setenv("KEROSENE_THREADS", text)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(cores)), raising=False)
    assert ka.default_workers() == workers


@pytest.mark.parametrize(("cores", "workers"), [(None, 1), (4, 3)])
def test_without_affinity_it_counts_all_cores(cores, workers, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    assert ka.default_workers() == workers


@pytest.mark.parametrize(
    "text", ["four", "-1", "100000", "1025", "2.5", "1_0", "²", "9" * 5000], ids=lambda text: text[:8]
)
@pytest.mark.parametrize("reader", [ka.default_workers, ka.Engine, lambda: ka.Pool("p")])
def test_a_bad_value_names_the_variable_and_its_range(text, reader, monkeypatch):
    monkeypatch.setenv("KEROSENE_THREADS", text)
    with pytest.raises(ValueError, match=r"KEROSENE_THREADS.*0 to 1024"):
        reader()


@pytest.mark.parametrize(("engine", "asked", "workers"), [(3, None, 3), (3, 5, 5), (3, 0, 0), (0, 5, 0)])
async def test_a_pool_takes_its_default_from_the_engine(engine, asked, workers, monkeypatch):
    monkeypatch.setenv("KEROSENE_THREADS", "7")
    async with ka.Engine(workers=engine), ka.Pool("p", asked) as pool:
        assert pool.stats().workers == workers


@pytest.mark.parametrize(("quota", "workers"), [(1, 1), (4, 3), (100, 7)])
def test_a_quota_lowers_the_count_and_never_raises_it(quota, workers, eight_cores, monkeypatch):
    monkeypatch.setattr(_cores, "cpu_quota", lambda: quota)
    assert ka.default_workers() == workers


@pytest.mark.parametrize(
    ("text", "workers"), [("1", 1), ("3", 2), (" +20", 19), ("99999", 1024), ("default", 3), ("", 3)]
)
def test_pythons_own_count_replaces_the_cores_and_the_quota(text, workers, eight_cores, monkeypatch):
    monkeypatch.setattr(_cores, "cpu_quota", lambda: 4)
    monkeypatch.setenv("PYTHON_CPU_COUNT", text)
    assert ka.default_workers() == workers
    monkeypatch.setenv("KEROSENE_THREADS", "5")
    assert ka.default_workers() == 5


@pytest.mark.parametrize("text", ["0", "-2", "two", "1.5", "²", "9" * 5000], ids=lambda text: text[:8])
def test_a_count_that_python_would_refuse_is_named(text, monkeypatch):
    monkeypatch.setenv("PYTHON_CPU_COUNT", text)
    with pytest.raises(ValueError, match="PYTHON_CPU_COUNT must be a whole number above 0"):
        ka.default_workers()
    monkeypatch.setitem(sys._xoptions, "cpu_count", True)
    with pytest.raises(ValueError, match="-X cpu_count must be"):
        ka.default_workers()


@pytest.mark.parametrize(
    ("options", "workers"), [([], 700), (["-Xcpu_count=6"], 5), (["-Xcpu_count=default"], 8), (["-E"], 8)]
)
def test_the_command_line_overrules_the_variable(options, workers):
    source = (
        f"import sys; sys.path[:] = {sys.path!r}; import os, kerosene_async as ka;"
        "from kerosene_async._platform import _cores; _cores.cpu_quota = lambda: None;"
        "os.sched_getaffinity = lambda pid: range(9); print(ka.default_workers())"
    )
    environment = {**os.environ, "PYTHON_CPU_COUNT": "701"}
    command = [sys.executable, *options, "-c", source]
    assert int(subprocess.check_output(command, env=environment, stdin=subprocess.DEVNULL)) == workers


@pytest.fixture
def quota_with(monkeypatch):
    """The quota of a process in these groups, on a system with only these files."""

    def quota_with(groups, files):
        files = {"/proc/self/cgroup": groups, **files}
        monkeypatch.setattr(_cores, "_read", lambda path: files.get(str(path), ""))
        return cpu_quota()

    return quota_with


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("text", "cores"),
    [
        ("200000 100000\n", 2),
        ("250000 100000\n", 3),
        ("1000 100000\n", 1),
        *((odd, None) for odd in ["max 100000\n", "", "200000", "1 0", "0 1", "-1 100000", "1 2 3", "nan 1"]),
    ],
)
def test_a_quota_is_rounded_up_and_an_odd_one_is_none(text, cores, quota_with):
    assert quota_with("0::/\n", {"/sys/fs/cgroup/cpu.max": text}) == cores


@pytest.mark.parametrize(("pod", "own", "cores"), [(3, "max", 3), (3, 5, 3), (5, 3, 3), ("junk", 4, 4)])
def test_the_least_quota_of_nested_groups_counts(pod, own, cores, quota_with):
    files = {
        "/sys/fs/cgroup/pods/pod/cpu.max": f"{pod} 1",
        "/sys/fs/cgroup/pods/pod/a:b/cpu.max": f"{own} 1",
        "/sys/fs/cgroup/pods/other/cpu.max": "1 1",
    }
    assert quota_with("0::/pods/pod/a:b\n", files) == cores


@pytest.mark.parametrize(("quota", "cores"), [(150000, 2), (-1, None)])
def test_version_1_is_found_where_a_container_has_its_own_group_mounted(quota, cores, quota_with):
    groups = "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/\n"
    files = version_1("/sys/fs/cgroup/cpu", quota) | version_1("/sys/fs/cgroup/cpu/other", 1)
    assert quota_with(groups, files) == cores


@pytest.mark.parametrize("groups", ["", "junk", "0::", "0::/../outside", "3:cpuset:/"])
def test_the_quota_of_a_group_that_the_process_is_not_in_does_not_count(groups, quota_with):
    files = {"/sys/fs/cgroup/cpu.max": "1 1"} | version_1("/sys/fs/cgroup/cpu", 1)
    assert quota_with(groups, files) is None


def test_a_file_that_cannot_be_read_is_empty(tmp_path):
    assert [_cores._read(str(each)) for each in (tmp_path, tmp_path / "missing", "a\0")] == [""] * 3
