"""The prompt and the dashboard on a pseudo-terminal, or on a Windows console."""

import re
import signal
import sys
import textwrap

import pytest

from tests.console.support import Terminal

pytestmark = pytest.mark.slow
WINDOWS = sys.platform == "win32"
posix = pytest.mark.skipif(WINDOWS, reason="Windows has no job control")

GAME = """
    import logging, os, signal, threading, kerosene_async as ka

    {setup}
    blocks = lambda: os.name == "nt" or os.get_blocking(1)

    def is_cued(name):
        if found := os.path.isdir(path := os.path.join(os.environ["XDG_STATE_HOME"], name)):
            os.rmdir(path)
        return found

    class Game(ka.Game):
        async def setup(self, ctx):
            self.engine = ctx.engine
            ctx.command("say", lambda *words: "said " + " ".join(words))
            ctx.command("count", lambda: f"{{threading.active_count()}} threads, {{blocks()}}")
            ctx.command("spin", self.spin)
            ctx.command("crash", lambda: setattr(self, "engine", None))

        async def update(self, frame):
            self.engine.running
            if is_cued("break"):
                signal.raise_signal(signal.SIGBREAK)
            if is_cued("chatter"):
                threading.Thread(target=self.chatter).start()

        async def spin(self):
            while True: pass

        def chatter(self):
            print("printed", end=" ")
            print("text")
            logging.warning("logged text")

    try:
        ka.run(Game(), console={console}, dashboard={dashboard}, watchdog={watchdog})
    except KeyboardInterrupt:
        raise SystemExit(130)
"""
PROMPT = r"kerosene>\Z"


def game(setup="", console=True, dashboard=False, watchdog=30):
    return GAME.format(setup=setup, console=console, dashboard=dashboard, watchdog=watchdog)


@pytest.fixture
def terminal(tmp_path):
    return lambda source, **env: Terminal(source, tmp_path, **env)


@pytest.mark.parametrize(
    ("ending", "code"), [("quit\r", 0), ("\x04", 0), ("half\x03", 130), (None, 0), ("crash\r", 1)]
)
def test_however_it_ends_the_terminal_is_put_back(terminal, ending, code, tmp_path):
    with terminal(game()) as term:
        term.expect(PROMPT)
        term.type("say hellp\x7fo\r")
        term.expect("kerosene> say hello\nsaid hello\n" + PROMPT)
        if ending is None and WINDOWS:
            (tmp_path / "break").mkdir()  # the game raises it, since Wine cannot send Ctrl-Break
        elif ending is None:
            term.process.send_signal(signal.SIGTERM)  # and nobody presses Enter
        else:
            term.type(ending)
        assert term.wait() == code
        assert term.state() == term.state_before
        assert ("Traceback" in term.screen) == (code == 1)


@pytest.mark.parametrize("setup", ["", "logging.basicConfig()"])
def test_output_goes_above_the_dashboard_and_what_is_being_typed(terminal, setup, tmp_path):
    with terminal(game(setup, dashboard=True)) as term:
        term.expect("mail(.|\n)*" + PROMPT)
        term.type("say ha")
        term.expect(r"kerosene> say ha\Z")
        (tmp_path / "chatter").mkdir()
        term.expect(r"(?m)^printed text\n.*logged text\n╭─ frame (.*\n)+kerosene> say ha\Z")
        assert term.screen.count("╭─ frame") == term.screen.count("kerosene>") == 1
        term.type("lf\rdashboard\r")
        term.expect("logged text\nkerosene> say half\nsaid half\nkerosene> dashboard\n" + PROMPT)


def test_a_spinning_job_is_reported_at_once_and_a_second_ctrl_c_ends_it(terminal):
    with terminal(game(watchdog=0.3)) as term:
        term.expect(PROMPT)
        term.type("spin\r")
        term.expect("job 'command spin' of module 'Game' has held")
        for _ in range(100):  # two signals that arrive together count as one
            term.type("\x03")
            if term.ends_within(0.2):
                break
        assert term.wait() == 130 and "Interrupted again" in term.screen
        assert term.state() == term.state_before


def test_a_slow_command_does_not_take_the_prompt_and_no_thread_is_needed(terminal):
    with terminal(game(dashboard=True), KEROSENE_THREADS="0") as term:
        term.expect("mail(.|\n)*" + PROMPT)
        term.type("wait 3600\rcount\rquit\r")
        assert term.wait() == 0
        # True: print() cannot fail with BlockingIOError. On Windows a thread waits for keys.
        assert ("threads, True" if WINDOWS else "1 threads, True") in term.screen


@pytest.mark.skipif(WINDOWS, reason="no program outlives its console's window, so that is tested as a signal")
def test_a_terminal_that_hangs_up_stops_the_game(terminal):
    with terminal(game("signal.signal(signal.SIGHUP, signal.SIG_IGN)")) as term:
        term.expect(PROMPT)
        term.hang_up()
        assert term.process.wait(45) == 0


def test_tab_completes_and_history_outlasts_a_run(tmp_path):
    with Terminal(game(), tmp_path) as term:
        term.expect(PROMPT)
        term.type("timesc\t")
        term.expect(r"kerosene> timescale\Z")
        term.type(" 3\r")
        term.expect("The timescale is 3")
    with Terminal(game(), tmp_path) as term:
        term.expect(PROMPT)
        term.type("say\r")  # by its answer, the history has loaded
        term.expect("said\n" + PROMPT)
        term.type("\x12times")
        term.expect(r"timescale 3\Z")


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}])
def test_the_dashboard_alone_redraws_in_place_and_obeys_no_color(tmp_path, env):
    with Terminal(game(console=False, dashboard=True), tmp_path, **env) as term:
        term.expect("mail")
        first = re.search(r"frame \d+ ", term.screen)[0]
        term.type("stray\r")
        term.expect(rf"\A╭─ (?!{first})frame \d+ (.|\n)*mail")
        term.type("\x03")
        assert term.wait() == 130 and term.state() == term.state_before
        assert term.screen.count("╭─ frame") == 1 and "stray" not in term.screen
        if not WINDOWS:  # a console keeps no record of its output; test_windows.py looks at its colours
            assert bool(re.search(r"\x1b\[(\d+;)?3\dm", term.output)) == (not env)


def test_any_character_can_be_typed_and_shows_once(terminal):
    with terminal(game().replace('" ".join(words)', "ascii(words)")) as term:
        term.expect(PROMPT)
        term.type("say éàЖ")
        term.expect(r"kerosene> say éàЖ\Z")
        term.type(" 🚀\r")
        term.expect(re.escape(f"said {('éàЖ', '🚀')!a}\n") + PROMPT)
        assert term.screen.count("éàЖ") == 1 and "\x1b" not in term.screen


def test_with_its_output_redirected_it_takes_typed_lines_and_none_after_the_end(tmp_path):
    log = tmp_path / "log"
    source = game(f'import sys; print("ready"); sys.stdout = open({str(log)!r}, "w", encoding="utf-8")')
    afterwards = "    sys.stdout.close(); sys.stdout = sys.stderr; print('over'); print(input() * 2)"
    with Terminal(source + afterwards, tmp_path) as term:
        term.expect("ready")
        term.type("say éx\x7f")
        term.expect(r"say é\Z")
        term.type("🚀\rquit\r")
        term.expect("over")
        term.type("next\r")
        assert term.wait() == 0 and term.state() == term.state_before
        assert "nextnext" in term.screen
    assert log.read_text("utf-8") == "said é🚀\nStopping.\n"


def under_a_shell(source, foreground, shell):
    """The game as a job, in a process group of its own. `shell` then runs, with the game's id in `job`."""
    return f"""
import os, signal, sys

def give_terminal(group):
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.tcsetpgrp(0, group)
    signal.signal(signal.SIGTTOU, signal.SIG_DFL)

if job := os.fork():
    try:
        exec({textwrap.dedent(shell)!r})
    except BaseException:
        os.kill(job, signal.SIGKILL)
        raise
    sys.exit()
os.setpgid(0, 0)
signal.alarm(50)  # a failed test ends only the shell
if {foreground}:
    give_terminal(os.getpid())
{textwrap.dedent(source)}"""


@posix
def test_in_the_background_it_runs_on_and_leaves_the_terminal_to_the_shell(terminal):
    shell = """
        print("shell got", input())
        os.kill(job, signal.SIGTERM)
        assert os.waitpid(job, os.WUNTRACED)[1] == 0  # it ended in order, and was not suspended
    """
    with terminal(under_a_shell(game(dashboard=True), False, shell)) as term:
        term.expect("mail")
        assert term.state() == term.state_before
        term.type("say mine\r")
        assert term.wait() == 0 and "shell got say mine" in term.screen
        assert "kerosene>" not in term.screen and "\x1b" not in term.output


@posix
def test_ctrl_z_gives_the_terminal_to_the_shell_and_fg_takes_it_back(terminal):
    shell = """
        os.waitpid(job, os.WUNTRACED)
        give_terminal(os.getpgrp())
        print("shell got", input("shell$ "))
        give_terminal(job)
        os.kill(job, signal.SIGCONT)
        assert os.waitstatus_to_exitcode(os.waitpid(job, 0)[1]) == 130
    """
    with terminal(under_a_shell(game(dashboard=True), True, shell)) as term:
        term.expect("mail(.|\n)*" + PROMPT)
        term.type("say ha\x1a")
        term.expect(r"shell\$\Z")
        term.type("fg\r")
        term.expect(r"shell\$ fg\nshell got fg\n╭─ frame (.*\n)+kerosene> say ha\Z")
        term.type("lf\rcount\r")
        term.expect(r"shell got fg\n(.*\n)said half\n(.*\n)\d threads, True")
        term.type("\x03")
        assert term.wait() == 0 and term.state() == term.state_before


def test_lines_from_many_threads_arrive_whole_and_as_they_were_written(terminal):
    flood = """
    def write(name):
        for number in range(50):
            sys.stdout.write(f"[bold]{name} {number}\\n")
    def flood():
        for name in "abc":
            threading.Thread(target=write, args=(name,)).start()
    """
    source = game("import sys" + flood).replace('"said " + " ".join(words)', "flood()")
    with terminal(source) as term:
        term.expect(PROMPT)
        term.type("say\rhalf")
        term.expect(r"\Akerosene> say\n(\[bold\][abc] \d+\n){150}kerosene> half\Z")


def test_a_history_that_cannot_be_written_lasts_for_the_run(terminal, tmp_path):
    (tmp_path / "kerosene" / "history").mkdir(parents=True)
    with terminal(game()) as term:
        term.expect(PROMPT)
        term.type("say on")  # by its echo, the history has loaded
        term.expect(r"say on\Z")
        term.type("ce\r")
        term.expect(r"\Akerosene> say once\nsaid once\n" + PROMPT)
        term.type("\x12onc")
        term.expect(r"say once\Z")
