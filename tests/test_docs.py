"""Every ```python block in the manual is a complete program that runs as pasted. Fragments are ```py.

A program that prints is followed, after one blank line, by an ```output block with exactly what it prints.
There `...` matches any text within a line, and a line that is only `...` matches any number of lines.
A block that contains `def test_` runs under pytest, and needs no output block.
"""

import importlib.util
import os
import re
import subprocess
import sys
import threading

import pytest

from tests.servers.support import lifespan_of
from tests.support import ROOT

PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("examples/*/README.md")),
]

SAMPLE = re.compile(r"^```python\n(.*?)^```$(?:\n\n```output\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)


def samples():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for match in SAMPLE.finditer(text):
            line = text.count("\n", 0, match.start()) + 1
            yield pytest.param(match[1], match[2] or "", id=f"{page.name}:{line}")


def matches(expected, printed):
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in expected.splitlines()
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in printed.splitlines())) is not None


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """As GitHub makes them. A heading that comes again gets a number."""
    anchors = set()
    for heading in re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading)
        anchor = first = re.sub(r"[^\w -]", "", words).lower().replace(" ", "-")
        repeats = 0
        while anchor in anchors:
            repeats += 1
            anchor = f"{first}-{repeats}"
        anchors.add(anchor)
    return anchors


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
            broken.append(link)
    return broken


@pytest.mark.slow
@pytest.mark.parametrize(("source", "output"), list(samples()))
def test_a_sample_runs_as_pasted(source, output, tmp_path):
    for package in re.findall(r"^(?:import|from) (\w+)", source, re.MULTILINE):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")
    (tmp_path / "sample.py").write_text(source, encoding="utf-8")
    is_test = "def test_" in source
    runner = ["-m", "pytest", "-q", "-o", "asyncio_default_fixture_loop_scope=function"] if is_test else []
    result = subprocess.run(
        [sys.executable, *runner, "sample.py"],
        cwd=tmp_path,
        env=os.environ
        | {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYTHONIOENCODING": "utf-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=45,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Warning" not in result.stderr
    assert is_test or matches(output, result.stdout), (
        f"it printed:\n{result.stdout}\nbut its output block has:\n{output or '(there is none)'}"
    )


async def test_the_first_service_answers_as_its_page_says(capsys):
    pytest.importorskip("fastapi")
    httpx = pytest.importorskip("httpx")
    page = (ROOT / "docs/first-service.md").read_text(encoding="utf-8")
    shop = {"__name__": "shop"}
    exec(SAMPLE.search(page)[1], shop)
    add_up, may_end = shop["add_up"], threading.Event()
    shop["add_up"] = lambda orders: may_end.wait() and add_up(100)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(shop["app"]), base_url="http://shop")
    async with lifespan_of(shop["app"]), client:
        assert (await client.post("/reports")).status_code == 202
        assert f"`{(await client.get('/checkout')).text}`" in page
        may_end.set()
    assert capsys.readouterr().out == "report: 4950\n"


@pytest.mark.parametrize(
    ("expected", "printed", "is_match"),
    [
        ("", "", True),
        ("", "a\n", False),
        ("a\n", "", False),
        ("a\n", "a\nb\n", False),
        ("[a.c]\n", "[a.c]\n", True),
        ("a.c\n", "abc\n", False),
        ("took ... ms\n", "took 1.5 ms\n", True),
        ("took ... ms\n", "took 1\n2 ms\n", False),
        ("a\n...\nb\n", "a\nb\n", True),
        ("a\n...\nb\n", "a\n1\n\n2\nb\n", True),
        ("a\n...\nb\n", "a\n1b\n", False),
    ],
)
def test_dots_are_the_only_wildcard_in_an_output_block(expected, printed, is_match):
    assert matches(expected, printed) is is_match


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_link_to_a_missing_page_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# The `ka.run` [call](a.md)\n## Limits\n## Limits\n```sh\n# comment\n```\n"
        "[1](#the-karun-call) [2](a.md#limits-1) [3](#comment) [4](a.md#limits-2) [5](b.md)\n",
        encoding="utf-8",
    )
    assert broken_links(page) == ["#comment", "a.md#limits-2", "b.md"]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []
