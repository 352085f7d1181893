import os

import pytest

import kerosene_async as ka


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
