"""`export` and `top` as users run them, while schedulers come and go."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.parse
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

import pyctl
import scx_policies
from pyctl import compiler
from pyctl.observe.observer import Observer
from support import observed
from support.control import eject, scxctl, wait_until
from support.objects import compiled

pytestmark = pytest.mark.vm(once=True)
EXAMPLE = compiled(compiler.EXAMPLE)
SCXCTL = [sys.executable, "-m", "pyctl"]
POLICY = """
name = "naps"
[[class]]
name = "nappers"
match = [{ comm = "trainer_*" }]
[[class]]
name = "rest"
"""


def train():
    while True:
        time.sleep(0.05)
        scx_policies.step()


@pytest.fixture(scope="module")
def trainer():
    with observed.process("trainer_main", train) as pid:
        yield pid


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as child:
        try:
            yield child
        finally:
            child.kill()


@pytest.fixture(scope="module")
def exporter(trainer):
    """Its address."""
    with running([*SCXCTL, "export", "--listen", "0"], stdout=subprocess.PIPE, text=True) as child:
        yield re.fullmatch(r"Serving http://(127.0.0.1:\d+)/metrics\n", child.stdout.readline())[1]
        child.terminate()
        assert child.wait() == 0


def fetch(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=120) as reply:
        return reply.read().decode()


def scrape(address):
    families = text_string_to_metric_families(fetch(f"http://{address}/metrics"))
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_prometheus_scrapes_it_and_answers_a_quantile(exporter, trainer, tmp_path):
    def query(expression):
        assert server.poll() is None, "Prometheus has ended"
        parameters = urllib.parse.urlencode({"query": expression})
        with contextlib.suppress(OSError):
            found = json.loads(fetch(f"http://{address}/api/v1/query?{parameters}"))
            return [float(series["value"][1]) for series in found["data"]["result"]]

    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    job = {"job_name": "scx", "scrape_interval": "2s", "static_configs": [{"targets": [exporter]}]}
    (tmp_path / "config.yml").write_text(json.dumps({"scrape_configs": [job]}))
    options = ["--config.file=config.yml", "--storage.tsdb.path=data", "--log.level=warn"]
    median = 'histogram_quantile(0.5, rate(scx_cpu_wait_seconds_bucket{class="critical"}[5m]))'
    with running(
        ["prometheus", *options, f"--web.listen-address={address}"], cwd=tmp_path
    ) as server:
        wait_until(lambda: time.sleep(1) or query(median), 300)
        (seconds,), (rate,) = query(median), query(f'scx_job_step_rate{{pid="{trainer}"}}')
    print(f"median wait {seconds} s, {rate} steps/s")
    assert 0 < seconds < 0.5
    assert 1 < rate <= 21


def test_export_follows_a_load_and_an_ejection(exporter, tmp_path):
    before = scrape(exporter)
    assert before["scx_scheduler_state", "off"] == 1
    assert before["scx_cpu_seconds_total", "other"] > 0

    (tmp_path / "naps.toml").write_text(POLICY)
    pyctl.load(tmp_path / "naps.toml")
    wait_until(lambda: scrape(exporter).get(("scx_cpu_wait_seconds_count", "nappers")))
    loaded = scrape(exporter)
    assert loaded["scx_scheduler_state", "running"] == loaded["scx_scheduler_info", "naps"] == 1
    assert ("scx_cpu_seconds_total", "critical") not in loaded

    eject()
    ejected, count = scrape(exporter), ("scx_scheduler_ejections_total",)
    assert ejected["scx_scheduler_state", "ejected"] == 1
    assert ejected[count] == before[count] + 1
    pyctl.unload()


def test_top_in_a_terminal_under_ones_own_scheduler(trainer, tmp_path):
    def tmux(*words):
        return subprocess.check_output(["tmux", "-u", "-S", tmp_path / "tmux", *words], text=True)

    def screen():
        time.sleep(1)
        return tmux("capture-pane", "-p")

    pyctl.load(EXAMPLE)
    script = f"LC_ALL=C.UTF-8 {' '.join(SCXCTL)} top; echo status $?; stty -a; sleep 600"
    with observed.process(observed.HOSTILE_NAME):
        tmux("-f", os.devnull, "new-session", "-d", "-x", "80", "-y", "24", script)
        try:
            wait_until(lambda: "THREAD" in screen(), 300)
            shown = screen()
            tmux("send-keys", "q")
            wait_until(lambda: "icanon" in screen())
            afterwards = screen()
        finally:
            tmux("kill-server")
    print(shown)
    assert shown.startswith("scheduler: example, classes as in trainer-boost")
    assert re.search(r"^critical +[\d.]+% +[1-9]\d* .*█", shown, re.MULTILINE)
    assert re.search(rf"^ *{trainer} trainer_main +[1-9]\d*\.\d\d +[\d.]+ms", shown, re.MULTILINE)
    assert '\\x1b[2J"\\n' in shown
    assert afterwards.startswith("status 0\n")
    assert "-icanon" not in afterwards


def test_top_in_a_pipe_is_plain_text(trainer):
    text = scxctl("top", "--pid", trainer, "--interval", "1", "--duration", "2").stdout
    assert text.isascii()
    assert "\x1b" not in text
    assert len(re.findall(rf"{trainer} trainer_main +critical", text)) == text.count("SHARE") > 0


def test_a_thread_that_never_leaves_its_cpu_is_still_charged():
    with observed.hogs(1) as (hog,), Observer("thread", pids=[hog]) as observer:
        os.sched_setaffinity(hog, {1})
        os.sched_setscheduler(hog, os.SCHED_FIFO, os.sched_param(1))
        observed.resume([hog])
        window = observer.watch(0.3)
    assert window.select(bool).cpu_ns / 1e9 == pytest.approx(window.seconds, rel=0.4)
