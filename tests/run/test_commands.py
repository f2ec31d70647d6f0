"""What a person sees and does around a run."""

import json
import os
import signal
import subprocess
from xml.etree import ElementTree

import pytest

from farm.text import printable
from tests.rigs.cli import NO_ENGINE, on_a_terminal
from tests.rigs.programs import FARM
from tests.rigs.servers import HttpHandler, HttpServer, free_port, in_a_thread
from tests.rigs.tiny import MAKE, script
from tests.rigs.waiting import wait_until
from tests.run.cases import cases, run_
from tests.run.leftovers import left_behind


def test_a_terminal_gets_a_live_table(farm, gate):
    said = "echo '[12 / 345] Compiling a.cc'; echo 'INFO: 9 processes: 7 remote cache hit, 2 local.'"
    script(farm, [f"{said}; {gate.wait}", MAKE])
    code, shown = on_a_terminal(farm, "submit", once=b"7/9", then=gate.open)
    rows = [line.split() for line in printable(shown).splitlines()]
    assert code == 0
    assert ["cp312-cpu-linux_x86_64", "running", "run", "12", "/", "345", "7/9"] in [row[:7] for row in rows]


def test_ci_gets_plain_lines(farm, gate):
    process, err = script(farm, [gate.wait, MAKE]).start("submit"), ""
    for line in process.stderr:
        err += line
        if line.startswith("cp312-cpu-linux_x86_64: run"):
            gate.open()
    out = farm.wait(process).out
    assert "cp312-cpu-linux_x86_64: run" in err
    assert "\x1b" not in err + out
    assert str(farm.home / "store/runs") in out


def test_ctrl_c_stops_the_builds_keeps_what_is_finished_and_leaves_nothing(any_sandbox):
    farm = any_sandbox
    by_case = cases(farm, {"quick": "", "slow": run_("echo waiting$((1+1)); sleep 600")})
    process = farm.start_until("waiting2")
    wait_until(lambda: list(farm.home.glob("store/runs/*/*quick*/cell.json")), "the quick cell is stored")
    process.send_signal(signal.SIGINT)
    run = farm.wait(process, expect=130)
    assert [cell["status"] for cell in by_case(run).values()] == ["passed", "cancelled"]
    assert "waiting2" in farm.log("cp312-cpu-slow")
    assert left_behind(farm, run.json["run"]) == []


@pytest.mark.real
def test_status_follow_and_cancel_work_from_another_terminal(farm):
    process = script(farm, "echo waiting$((1+1)); sleep 600").start_until("waiting2")
    wait_until(
        lambda: farm("status", "latest", "--json").cell["status"] == "running", "status shows the build"
    )
    assert "still has its controller" in farm("resume", "latest", expect=2).err
    following = farm.start("logs", "latest", "cp312", "--follow")
    assert farm("cancel", "latest", "--json").json["status"] == "cancelled"
    assert farm.wait(process, expect=130).cell["status"] == "cancelled"
    assert farm.wait(following).out == farm.log()


def test_a_shell_has_the_cells_image_source_and_environment(any_sandbox):
    farm = script(any_sandbox, "false", "env = { MINE = 'set' }", python=["3.11"])
    farm.submit(expect=1)
    (farm.project / "make_wheel.py").unlink()
    asking = "echo $MINE $FARM_CELL $(ls) $(python -V); exit 5\n"
    answer = "set cp311-cpu-linux_x86_64 make_wheel.py Python 3.11"
    piped = farm.start("shell", "latest", "cp311", stdin=subprocess.PIPE)
    assert farm.wait(piped, expect=5, input=asking).out.startswith(answer)
    assert farm("shell", "latest", "cp311", "--", "gcc", "-dumpversion").out.startswith("13")
    code, shown = on_a_terminal(farm, "shell", "latest", "cp311", typed=asking.encode(), once=b"/farm/src$ ")
    assert (code, answer in shown) == (5, True)
    assert not list(farm.home.glob("work/*"))


def test_unknown_runs_and_cells_are_named(fake_farm):
    farm = fake_farm
    assert "There is no run 'latest'" in farm("status", "latest", expect=2).err
    script(farm, axes="n = [1, 2]").submit()
    farm.submit()
    assert "2 cells that start with 'cp'" in farm("logs", "latest", "cp", expect=2).err
    assert "2 runs start with '2'" in farm("logs", "2", "cp", expect=2).err
    assert "Did you mean" in farm("logs", "latest", "cp313-cpu-linux_x86_64", expect=2).err


@pytest.mark.real
def test_doctor_tries_each_part(farm):
    assert all(check["ok"] for check in farm("doctor", "--json").json["checks"])
    farm.sandbox("docker", f'[cache]\nurl = "http://127.0.0.1:{free_port()}"')
    checks = farm("doctor", "--json", env=NO_ENGINE, expect=3).json["checks"]
    assert [check["name"] for check in checks if not check["ok"]] == ["cache", "pool local"]
    assert "No Docker engine answers" in script(farm).submit(env=NO_ENGINE, expect=3).cell["reason"]


@pytest.mark.real
def test_a_system_that_forbids_user_namespaces_is_named_as_the_cause(farm):
    script(farm)
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    argv = ["unshare", "--map-root-user", "sh", "-c", forbid, "sh", *FARM, "submit"]
    ended = subprocess.run(argv, cwd=farm.project, env=os.environ | farm.env, capture_output=True, text=True)
    assert ended.returncode == 3
    assert "allow unprivileged user namespaces" in ended.stdout


@pytest.fixture
def webhook():
    heard = []

    class Listener(HttpHandler):
        def do_POST(self):
            heard.append(json.loads(self.read_body()))
            self.send(200)

    with in_a_thread(HttpServer(Listener)) as server:
        yield f"{server.endpoint}/secret-path", heard


def test_ci_gets_junit_and_a_summary_and_a_failure_calls_the_webhook(fake_farm, webhook):
    farm, (url, heard) = fake_farm, webhook
    farm.sandbox("bubblewrap", "gpu = false\n[notify]\nwebhook_env = 'HOOK'").env["HOOK"] = url
    farm.pool.commands["markup"] = lambda job: "\033[31m<b>]]>\0 | @team\n"
    cases(farm, {"good": "", "gpu": "test.gpu = 'true'", "bad": run_("markup", "false")})
    farm.submit("--junit", "../junit.xml", "--markdown", "../summary.md", expect=1)
    suite = ElementTree.parse(farm.project / "../junit.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["3", "1", "0", "1"]
    assert "<b>]]> | @team" in suite.find(".//failure").text
    assert "| failed |" in (farm.project / "../summary.md").read_text()
    assert [cell["id"] for cell in heard.pop()["cells"]] == ["cp312-cpu-bad-linux_x86_64"]
    farm.submit("--only", "*good*")
    assert not heard
    farm.submit("--only", "nothing", expect=2)
    assert "matches no cell" in heard.pop()["text"]
    said = farm.submit(
        "--only", "*bad*", env={"HOOK": f"http://127.0.0.1:{free_port()}/secret-path"}, expect=1
    ).err
    assert "webhook could not be reached" in said
    assert "secret-path" not in said
