"""Finding the home, its settings, and a process's diagnostics."""

import subprocess
import sys
from pathlib import Path

import pytest

from daybreak.host.home import Home
from daybreak.host.settings import Settings, find_home, load_settings
from daybreak.schema.errors import InvalidError


def test_the_option_beats_the_variable_which_beats_the_state_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("DAYBREAK_HOME", raising=False)
    assert find_home(None).path == tmp_path / "state" / "daybreak"
    monkeypatch.setenv("DAYBREAK_HOME", "variable")
    assert find_home(None).path == tmp_path / "variable"
    assert find_home(Path("option")).path == tmp_path / "option"


def test_a_file_saved_on_windows(tmp_path):
    home = Home(tmp_path)
    home.settings.write_text("log_files = 3\r\n", "utf-8-sig")
    assert load_settings(home) == Settings(log_files=3)
    home.settings.write_text("log_files = 3\r\n", "utf-16")
    with pytest.raises(InvalidError, match="save it as UTF-8"):
        load_settings(home)


def test_variables_override_the_file(tmp_path, monkeypatch):
    home = Home(tmp_path)
    assert load_settings(home) == Settings()
    home.settings.write_text('gateway_port = 8000\nlisten = "batch.example.com"')
    monkeypatch.setenv("DAYBREAK_GATEWAY_PORT", "9000")
    assert load_settings(home) == Settings(gateway_port=9000, listen="batch.example.com")
    monkeypatch.setenv("DAYBREAK_GATEWAY_PORT", "http")
    with pytest.raises(InvalidError, match=r"^DAYBREAK_GATEWAY_PORT: 'http' is not a port"):
        load_settings(home)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gateway_prot = 1", "did you mean gateway_port?"),
        ("listen = host", "line 1"),
        ("broker_port = 70000", "from 1 to 65535"),
        ("broker_port = true", "not a port"),
        ('listen = "0.0.0.0"', "host name or address"),
        ('listen = "host:5671"', "broker_port"),
        ('listen = "a\\nloopback_users = none"', "host name or address"),
        ('broker_url = "http://host"', "amqp://"),
        ('broker_url = "amqp://me:hunter2/x@host"', "percent-encoded"),
        ('broker_url = "amqp://host"\nlisten = "host"', "remove one"),
        ('broker_api_url = "http://host"', "set broker_url too"),
        ('broker_ca = "missing.pem"', "cannot read"),
        ('tls_cert = "daybreak.toml"', "set tls_key too"),
        ('database_url = "mysql://me:hunter2@host"', "write a URL like postgresql://"),
    ],
)
def test_a_bad_setting_names_its_place_and_fix(tmp_path, text, expected):
    home = Home(tmp_path)
    home.settings.write_text(text)
    with pytest.raises(InvalidError) as error:
        load_settings(home)
    assert str(error.value).startswith(f"{home.settings}: ")
    assert expected in str(error.value)
    assert "hunter2" not in str(error.value)


def test_a_crash_is_logged_without_values_or_noise(tmp_path):
    home = Home(tmp_path / "{odd} [home]")
    home.create()
    script = tmp_path / "crash.py"
    script.write_text("""
import logging
from daybreak.consumers.role import run_role

async def main(home, pulse, name):
    logging.getLogger("uvicorn").warning("odd {request}")
    logging.getLogger("uvicorn").info("chatter")
    logging.getLogger("pika.adapters.base_connection").error("chatter")
    password = "hunter" + str(2)
    len(password) / 0

run_role("service", main)
""")
    done = subprocess.run([sys.executable, script, home.path, "2"], capture_output=True, text=True)
    log = (home.logs / "service-2.log").read_text()
    assert done.returncode == 1
    assert done.stderr.startswith("ZeroDivisionError")
    assert "uvicorn: odd {request}" in log
    assert "Traceback" in log
    assert "chatter" not in log
    assert "hunter2" not in log
