"""Judged by Prometheus's own promtool."""

import shutil
import socket
import subprocess
from pathlib import Path
from unittest.mock import Mock

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from pyctl.observe import metrics
from pyctl.observe.exporter import serving
from pyctl.observe.window import Source, Window
from scx_policies.errors import ScxError
from support.control import scxctl
from support.windows import HOSTILE, REGIME, job, usage

TOTALS = Window(
    usage={
        Source("critical"): usage([1, 3, 3, 60_000_000], 1500),
        Source("from-an-old-policy"): usage([1]),
    },
    regime=REGIME,
)


def collector(jobs=()):
    families = [
        *metrics.class_metrics(TOTALS),
        *metrics.scheduler_metrics("ejected", "default", 2),
        *metrics.job_metrics(jobs),
    ]
    return Mock(["collect"], collect=lambda: families)


def samples(jobs=()):
    families = text_string_to_metric_families(generate_latest(collector(jobs)).decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def promtool(*words, **options):
    done = subprocess.run(["promtool", *words], capture_output=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_values():
    found = samples([job(7)])
    buckets = [found["scx_cpu_wait_seconds_bucket", "critical", le] for le in ("2e-06", "4e-06")]
    assert buckets == [1, 3]
    assert found["scx_cpu_wait_seconds_bucket", "critical", "16.777216"] == 3
    assert found["scx_cpu_wait_seconds_count", "critical"] == 4
    assert found["scx_cpu_seconds_total", "critical"] == 1.5
    assert found["scx_scheduler_state", "ejected"] == 1
    assert found["scx_scheduler_state", "running"] == 0
    assert found["scx_job_step_rate", "trainer_main", "7"] == 25
    assert found["scx_job_step_seconds", "trainer_main", "99", "7"] == 0.09


def test_promtool_accepts_the_metrics_with_a_hostile_name():
    page = generate_latest(collector([job(7, HOSTILE)]))
    assert page.decode().replace("\n", "").isprintable()
    promtool("check", "metrics", input=page)


def test_series_are_bounded():
    crowd = samples([job(pid, total=pid) for pid in range(1000)])
    assert len(crowd) == len(samples([job(pid) for pid in range(metrics.MAX_JOBS)]))
    assert crowd["scx_jobs_omitted",] == 1000 - metrics.MAX_JOBS
    assert not any("from-an-old-policy" in key for key in crowd)


def test_the_alerts_fire_when_they_should(tmp_path):
    (tmp_path / "alerts.yml").write_text(scxctl("export", "--rules").stdout)
    shutil.copy(Path(__file__).with_name("alert_cases.yml"), tmp_path)
    promtool("check", "rules", "alerts.yml", cwd=tmp_path)
    promtool("test", "rules", "alert_cases.yml", cwd=tmp_path)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = pytest.raises(ScxError, match=f"port {port}: Address already in use")
        with refusal, serving(collector(), "127.0.0.1", port):
            pass
