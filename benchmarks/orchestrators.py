"""Jobs a second and time for a hop, beside Airflow and Prefect on PostgreSQL, in one run."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psycopg
import urllib3
from figures import SLOTS, by_hand, figure, jobs, order_and_wait, report
from peers import PROGRAMS, ROUNDS, Measure, install_peers
from ports import HOST, free_port
from postgres import Postgres
from sites import Station, eventually

# Each shape and count, with the ratio that daybreak aims at. It gets the same counts.
AIRFLOW_WORK = {("wide", 64): 2, ("chain", 20): 1}
PREFECT_WORK = {("wide", 1000): 2, ("chain", 1000): 2, ("chain", 100): 1}
PATIENCE_SECONDS = 300


class Peer(ExitStack):
    """An environment, a folder and a database of its own, and the servers that it has started."""

    def __init__(self, name: str, folder: Path, postgres: Postgres) -> None:
        super().__init__()
        self._bin = install_peers(name, f"{name}.txt").parent
        self.folder, self.database, self.port = folder / name, postgres.database(), free_port()
        self.folder.mkdir()
        self.url = f"http://{HOST}:{self.port}"
        self.store = self.enter_context(psycopg.connect(self.database, autocommit=True))
        # Nothing else, since this machine's settings could lead to someone's real installation.
        self.env = {"PATH": f"{self._bin}:{os.defpath}", "HOME": str(self.folder)}
        self.env |= {"LANG": "C.UTF-8", "PYTHONWARNINGS": "ignore", "DO_NOT_TRACK": "1"}

    def run(self, *command: object) -> str:
        done = subprocess.run(
            list(map(str, command)), env=self.env, cwd=self.folder, capture_output=True, text=True
        )
        assert not done.returncode, done.stdout + done.stderr
        return done.stdout

    def serve(self, command: str, health: str | None = None) -> None:
        with (log := self.folder / "servers.log").open("ab") as output:
            place = {"env": self.env, "cwd": self.folder, "stdout": output, "stderr": output}
            server = subprocess.Popen(command.split(), start_new_session=True, **place)

        @self.callback
        def stop() -> None:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()

        def answers() -> bool:
            assert server.poll() is None, log.read_text()[-3000:]
            with suppress(urllib3.exceptions.HTTPError):
                return urllib3.request("GET", f"{self.url}{health}", retries=False).status == 200
            return False

        if health:
            eventually(answers, PATIENCE_SECONDS)

    def value(self, query: str, *parameters: object) -> object:
        return self.store.execute(query, parameters).fetchone()[0]


@contextmanager
def airflow(folder: Path, postgres: Postgres) -> Iterator[Measure]:
    """From a trigger by HTTP until the run's success is in the database."""
    with Peer("airflow", folder, postgres) as peer:
        settings = {
            "core.executor": "LocalExecutor",
            "core.parallelism": SLOTS,
            "core.mp_start_method": "fork",
            "core.dags_folder": PROGRAMS / "on_airflow.py",
            "core.load_examples": False,
            "core.dags_are_paused_at_creation": False,
            "core.simple_auth_manager_all_admins": True,
            "core.hostname_callable": "socket.gethostname",
            "core.execution_api_server_url": f"{peer.url}/execution/",
            "database.sql_alchemy_conn": peer.database.replace("://", "+psycopg://"),
            "database.sql_alchemy_pool_pre_ping": False,
            "scheduler.scheduler_idle_sleep_time": 0.01,
            "scheduler.use_job_schedule": False,
            "logging.logging_level": "ERROR",
            "logging.uvicorn_logging_level": "ERROR",
            "api.base_url": peer.url,
            "api_auth.jwt_secret": os.urandom(64).hex(),
        }
        for key, value in settings.items():
            peer.env[f"AIRFLOW__{key.replace('.', '__').upper()}"] = str(value)
        work = [("wide", SLOTS), *AIRFLOW_WORK]
        peer.env["WORK"] = " ".join(f"{shape}{count}" for shape, count in work)
        peer.run("airflow", "db", "migrate")
        peer.run("airflow", "dags", "reserialize")  # so that no DAG processor takes CPU
        peer.serve("airflow scheduler --skip-serve-logs")
        peer.serve(f"airflow api-server --host {HOST} --port {peer.port}", "/api/v2/version")
        token = urllib3.request("GET", f"{peer.url}/auth/token", timeout=60).json()["access_token"]

        def measure(shape: str, count: int) -> float:
            began = time.perf_counter()
            run = urllib3.request(
                "POST",
                f"{peer.url}/api/v2/dags/{shape}{count}/dagRuns",
                json={"logical_date": None},
                headers={"Authorization": f"Bearer {token}"},
                timeout=60,
            )
            assert run.status == 200, run.data

            def has_succeeded() -> bool:
                query = "SELECT state FROM dag_run WHERE run_id = %s"
                state = peer.value(query, run.json()["dag_run_id"])
                assert state != "failed", (peer.folder / "servers.log").read_text()[-3000:]
                return state == "success"

            eventually(has_succeeded, PATIENCE_SECONDS)
            return time.perf_counter() - began

        measure(*work[0])  # until its workers have started
        yield measure


@contextmanager
def prefect(folder: Path, postgres: Postgres) -> Iterator[Measure]:
    with Peer("prefect", folder, postgres) as peer:
        settings = {
            "API_URL": f"{peer.url}/api",
            "SERVER_DATABASE_CONNECTION_URL": peer.database.replace("://", "+asyncpg://"),
            "SERVER_ANALYTICS_ENABLED": False,
            "CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": False,
            "TELEMETRY_ENABLE_RESOURCE_METRICS": False,
            "SERVER_UI_ENABLED": False,
            "LOGGING_LEVEL": "ERROR",
            "LOGGING_TO_API_ENABLED": False,
            "SERVER_EVENTS_STREAM_OUT_ENABLED": False,
            "SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": 100,
            "SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": 0.5,
        }
        # They would take CPU from the flow, and its outcomes are stored without them.
        for service in ("EVENT_PERSISTER", "TRIGGERS", "SCHEDULER", "LATE_RUNS", "FOREMAN"):
            settings[f"SERVER_SERVICES_{service}_ENABLED"] = False
        peer.env |= {f"PREFECT_{key}": str(value) for key, value in settings.items()}
        peer.serve(f"prefect server start --host {HOST} --port {peer.port}", "/api/health")

        def stored() -> object:
            return peer.value("SELECT count(*) FROM task_run WHERE state_type = 'COMPLETED'")

        def measure(shape: str, count: int) -> float:
            before = stored()
            elapsed = float(peer.run("python", PROGRAMS / "on_prefect.py", shape, count))
            # Off the clock, but what the server has left to do must not slow the next round.
            eventually(lambda: stored() > before + count, PATIENCE_SECONDS)
            return elapsed

        yield measure


def typical(measure: Measure, work: dict[tuple[str, int], int]) -> dict[tuple[str, int], float]:
    return {each: median(measure(*each) for _ in range(ROUNDS)) for each in work}


def compare(name: str, shape: str, count: int, ours: float, theirs: float, target: int) -> None:
    what, unit = f"a chain of {count:,}", "ms a hop"
    figures = [1000 * each / count for each in (ours, theirs)]
    if shape == "wide":
        what, unit = f"{count:,} independent jobs", "a second"
        figures = [count / each for each in (ours, theirs)]
    what += f", daybreak {figure(figures[0])} and {name} {figure(figures[1])} {unit}"
    report(what, theirs / ours, "times as fast", target, at_least=True)


def main() -> None:
    everything = AIRFLOW_WORK | PREFECT_WORK
    streams = {f"{shape}{n}": jobs(n, chained=shape == "chain") for shape, n in everything}
    with TemporaryDirectory() as folder:
        with Station(folder) as site:  # one after another, so that each has the whole machine
            site.up(by_hand(**streams))
            ours = typical(lambda shape, n: order_and_wait(site, f"{shape}{n}"), everything)
        with Postgres() as postgres:
            for name, start, work in (
                ("Airflow", airflow, AIRFLOW_WORK),
                ("Prefect", prefect, PREFECT_WORK),
            ):
                with start(Path(folder), postgres) as measure:
                    for each, theirs in typical(measure, work).items():
                        compare(name, *each, ours[each], theirs, work[each])
