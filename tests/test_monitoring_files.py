"""The manual and the files in deploy/monitoring, against the code and the real tools."""

import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import yaml
from supervising import new_home

from daybreak.gateway.exposition import expose
from daybreak.schema.events import CATALOGUE
from daybreak.schema.reading import read_definitions

ROOT = Path(__file__).parent.parent
FILES = ROOT / "deploy" / "monitoring"
MANUAL = (ROOT / "docs" / "monitoring.md").read_text()


def promtool(*arguments):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, cwd=FILES)
    assert done.returncode == 0, done.stdout + done.stderr


def metric_names(folder):
    return set(re.findall(r"^# TYPE (\w+)", expose(new_home(folder), None).decode(), re.M))


def test_the_manual_lists_every_event_with_its_level():
    listed = re.findall(r"^\| `([a-z_.]+)` \| (info|warning|error) \|", MANUAL, re.M)
    assert sorted(listed) == sorted(CATALOGUE.items())


def test_the_code_emits_every_event_of_the_catalogue_and_no_other():
    folders = [path.parent for path in ROOT.glob("*/__init__.py")]
    paths = (path for folder in folders for path in folder.glob("*.py"))
    source = "".join(path.read_text() for path in paths if path != ROOT / "schema" / "events.py")
    calls = r"\b(?:emit|emit_about|_emit_end|notices\.post|announce|complain|_audit|_done)"
    named = re.findall(calls + r'\(\s*(?:[\w.]+,\s*)*"([a-z]+\.[a-z_]+)"', source)
    assert len(named) > 40
    assert set(named) <= CATALOGUE.keys()
    composed = ("newday.", "workstation.drained", "workstation.resumed")
    assert [it for it in CATALOGUE if f'"{it}"' not in source and not it.startswith(composed)] == []


def test_the_manual_lists_every_metric(tmp_path):
    assert set(re.findall(r"^\| `(daybreak_\w+)`", MANUAL, re.M)) == metric_names(tmp_path)


def test_the_manuals_targets_are_valid():
    [example] = re.findall(r"```yaml\n(.*?)```", MANUAL, re.S)
    assert list(read_definitions({"site.yaml": example}).notify) == ["ops", "payroll"]


def test_prometheus_takes_the_configuration_and_every_rule_passes_its_test():
    promtool("check", "config", "prometheus.yml")
    promtool("test", "rules", "alerts_test.yml")
    rules = set(re.findall(r"- alert: (\w+)", (FILES / "alerts.yml").read_text()))
    assert set(re.findall(r"- alertname: (\w+)", (FILES / "alerts_test.yml").read_text())) == rules


def test_the_dashboard_and_the_rules_ask_only_for_metrics_that_exist(tmp_path):
    panels = json.loads((FILES / "grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [
        {"record": f"query{number}", "expr": query.replace("$__rate_interval", "5m")}
        for number, query in enumerate(queries)
    ]
    (path := tmp_path / "rules.yml").write_text(
        yaml.dump({"groups": [{"name": "dashboard", "rules": rules}]})
    )
    promtool("check", "rules", path)
    text = " ".join([*queries, (FILES / "alerts.yml").read_text()]).replace("_bucket", "")
    assert set(re.findall(r"daybreak_\w+", text)) <= metric_names(tmp_path / "home")


def test_rsyslog_ships_each_line_with_its_severity_across_a_rotation(tmp_path):
    [line] = re.findall(r"```json\n(.*?)\n```", MANUAL, re.S)
    (log := tmp_path / "daybreak.jsonl").write_text(f"{line}\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        text = (FILES / "rsyslog.conf").read_text()
        here = {"file": log, "target": "127.0.0.1", "port": server.getsockname()[1]}
        for key, value in here.items():
            text, count = re.subn(rf'\b{key}="[^"]*"', f'{key}="{value}"', text)
            assert count == 1
        settings = f'global(workDirectory="{tmp_path}" processInternalMessages="on")\n'
        (conf := tmp_path / "rsyslog.conf").write_text(settings + text)
        program = shutil.which("rsyslogd") or "/usr/sbin/rsyslogd"
        subprocess.run([program, "-N1", "-f", conf], check=True)
        with subprocess.Popen([program, "-n", "-f", conf, "-i", tmp_path / "pid"]) as rsyslog:
            try:
                server.settimeout(30)
                with server.accept()[0] as connection, connection.makefile() as received:
                    connection.settimeout(30)
                    head = "1 2027-01-05T02:00:07.412-05:00 main daybreak - run.failed -"
                    assert received.readline() == f"<131>{head} {line}\n"
                    log.rename(tmp_path / "daybreak.old.jsonl")
                    log.write_text((line := line.replace('"error"', '"info"')) + "\n")
                    assert received.readline() == f"<134>{head} {line}\n"
            finally:
                rsyslog.kill()
