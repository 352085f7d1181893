"""One module in five main loops: on virtual time, and then in each host's real window."""

import ctypes.util
import importlib.util
import re
import signal
import textwrap

import pytest

from kerosene_async import testing
from tests.examples.screen import PATIENCE, virtual_screen
from tests.support import ROOT

ImageColor = pytest.importorskip("PIL.ImageColor")

from examples.hosts import art  # noqa: E402
from examples.hosts.festival import TITLE, Festival  # noqa: E402

HOSTS = {"pygame": "pygame", "pyglet": "pyglet", "arcade": "arcade", "panda3d": "panda3d", "tk": "_tkinter"}
OPENGL_LIBRARIES = {"GL": "libgl1", "GLX_mesa": "libglx-mesa0", "GLU": "libglu1-mesa"}

# The festival, with no crowd, and with an ending that the test can ask for on standard input.
DIRECTED = """
    import importlib, select, signal, sys
    from examples.hosts.festival import Festival

    class Directed(Festival):
        async def start(self, ctx):
            await super().start(ctx)
            self.engine = ctx.engine

        async def _keep_releasing(self):
            pass

        def release(self, x, y):
            print("clicked", x, y)
            super().release(x, y)

        async def update(self, frame):
            if select.select([sys.stdin], [], [], 0)[0]:
                match sys.stdin.readline().strip():
                    case "stop":
                        self.engine.stop()
                    case "fail":
                        raise ValueError("out of candles")
                    case "interrupt":
                        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    importlib.import_module(f"examples.hosts.in_{sys.argv[1]}").main(Directed())
"""


def shows_the_hills(picture):
    """The right way up, in the right colours, and with the last panel of each ridge streamed in."""
    if picture.size != art.SIZE:
        return False
    colours = {colour for _, colour in picture.crop((480, 200, *art.SIZE)).getcolors(1 << 16)}
    return colours >= {ImageColor.getrgb(ridge.colour) for ridge in art.RIDGES}


def shows_a_flame(picture):
    sky = picture.crop((0, 0, 400, 150))
    return any(red > 240 and green > 220 and blue < 210 for _, (red, green, blue) in sky.getcolors(1 << 16))


@pytest.fixture
def screen():
    with virtual_screen() as screen:
        yield screen


@pytest.fixture(params=HOSTS)
def host(request, screen):
    if importlib.util.find_spec(HOSTS[request.param]) is None:
        pytest.skip("needs tkinter" if request.param == "tk" else f"needs {request.param}: the hosts extra")
    if request.param in ("pyglet", "arcade", "panda3d"):
        screen.need_opengl()
        for library, package in OPENGL_LIBRARIES.items():
            if ctypes.util.find_library(library) is None:
                pytest.skip(f"needs the package {package}")
    return request.param


def finish(child):
    """Wait for the program to end, having stopped its module once. Return its standard error."""
    child.wait(PATIENCE)
    output, errors = child.stdout.read(), child.stderr.read()
    assert output.count("The festival is over") == 1, output + errors
    return errors


async def test_hills_stream_in_ahead_of_the_view_and_are_dropped_behind_it():
    festival = Festival()
    async with testing.engine(festival) as engine:
        await engine.step(10)
        assert shows_the_hills(festival.picture)
        for _ in range(60):
            await engine.step(1, 0.25)
            for ridge, panels in festival.panels.items():
                left = ridge.speed * engine.clock.time
                assert min(panels) * art.PANEL_WIDTH <= left
                assert (max(panels) + 1) * art.PANEL_WIDTH >= left + art.WIDTH
                assert len(panels) <= 6
        assert min(festival.panels[art.RIDGES[-1]]) == 2


async def test_a_lantern_rises_in_every_frame_until_it_has_left_the_sky():
    festival = Festival()
    async with testing.engine(festival) as engine:
        festival.release(200, 100)
        await engine.settle()
        (lantern,) = [each for each in festival.lanterns if each.y == 100]
        while lantern in festival.lanterns:
            before = lantern.y
            await engine.step(1, 0.25)
            assert lantern.y < before
        assert lantern.y < 0


@pytest.mark.parametrize("name", HOSTS)
def test_the_manual_shows_each_hosts_glue_as_it_is(name):
    source = (ROOT / f"examples/hosts/in_{name}.py").read_text(encoding="utf-8")
    body = re.search(r"^def main.*?\n(.*?)\n\n\n", source, re.MULTILINE | re.DOTALL)[1]
    manual = (ROOT / "examples/hosts/README.md").read_text(encoding="utf-8")
    assert textwrap.dedent(body) in manual.replace("\n\n\n", "\n\n")  # the formatter spaces out the top level


@pytest.mark.slow
def test_it_shows_the_festival_and_closing_the_window_stops_the_module(screen, host):
    with screen.run("-m", f"examples.hosts.in_{host}") as child:
        screen.close(screen.wait_for_picture(child, TITLE, shows_the_hills))
        errors = finish(child)
    assert child.returncode == 0, errors
    assert "Traceback" not in errors


@pytest.mark.slow
def test_a_click_starts_a_script_and_the_module_can_end_the_program(screen, host):
    with screen.run("-c", textwrap.dedent(DIRECTED), host) as child:
        window = screen.wait_for_picture(child, TITLE, shows_the_hills)
        screen.click(window, 300, 170)
        clicked = next(line for line in child.stdout if line.startswith("clicked"))
        assert [float(each) for each in clicked.split()[1:]] == pytest.approx([300, 170], abs=1)
        screen.wait_for_picture(child, TITLE, shows_a_flame)
        print("stop", file=child.stdin, flush=True)
        errors = finish(child)
    assert child.returncode == 0, errors
    assert "Traceback" not in errors


@pytest.mark.slow
def test_a_fatal_error_stops_the_module_and_ends_the_program(screen, host):
    with screen.run("-c", textwrap.dedent(DIRECTED), host) as child:
        print("fail", file=child.stdin, flush=True)
        errors = finish(child)
    assert child.returncode == 1
    assert re.search(r"ModuleError: .*out of candles", errors)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["inside a tick", "any moment"])
def test_ctrl_c_stops_the_module_and_ends_the_program(screen, host, moment):
    with screen.run("-c", textwrap.dedent(DIRECTED), host) as child:
        screen.wait_for_picture(child, TITLE, shows_the_hills)
        if moment == "inside a tick":
            print("interrupt", file=child.stdin, flush=True)
        else:
            child.send_signal(signal.SIGINT)
        errors = finish(child)
    assert child.returncode == (0 if host == "panda3d" else -signal.SIGINT), errors  # Panda3D catches it
