"""Real processes for the tests and the chaos runner: commands, workers, Temporal and PostgreSQL."""

import asyncio
import glob
import inspect
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psycopg

import headway
from headway._client.inspection import inspect as inspect_turn
from headway.workers import server_program
from headway.workers.embedded import TUNING, free_ports

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"


def agent(*tools, **fields):
    """An agent on the provider `a`, whose retries are quick."""
    fields["fallback"] = {"backoff_seconds": 0.02, **fields.get("fallback", {})}
    return headway.Agent(**{"models": ["a/m"], "tools": tools, **fields})


async def account(client, turn):
    return (await inspect_turn(client._connection, turn.turn_id)).account


async def eventually(condition, seconds=60, every=0.03):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        await asyncio.sleep(every)
    raise AssertionError("the condition never came true")


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.03)
    return value


async def reaches(handle, status):
    turn = None

    async def there():
        nonlocal turn
        turn = await handle.status()
        return turn.status == status and turn.revision + bool(turn.waiting)

    try:
        await eventually(there)
    except AssertionError:
        raise AssertionError(f"the turn never became {status}: {turn!r}") from None
    return turn


async def is_asleep(client, turn_id):
    """The turn has no activity, and waits on a timer."""
    history = await client.temporal.get_workflow_handle(turn_id).fetch_history()
    described = await client.temporal.get_workflow_handle(turn_id).describe()
    latest = [event for event in history.events if not event.HasField("workflow_properties_modified_event_attributes")]
    return latest[-1].HasField("timer_started_event_attributes") and not described.raw_description.pending_activities


async def histories(client, turn_id):
    """Each run's, the newest first."""
    found, run_id = [], None
    while run_id != "":
        found.append(await client.temporal.get_workflow_handle(turn_id, run_id=run_id).fetch_history())
        run_id = found[-1].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    return found


def is_well_formed(request):
    """What a strict provider demands: each call answered at once, no result without its call, no id twice."""
    seen, unanswered = set(), []
    for message in request.messages:
        blocks = message["content"] if isinstance(message["content"], list) else []
        answers = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        for answer in [message["tool_call_id"]] if message["role"] == "tool" else answers:
            if not unanswered or unanswered.pop(0) != answer:
                return False
        if message["role"] != "tool":
            if unanswered:
                return False
            calls = message.get("tool_calls") or [block for block in blocks if block["type"] == "tool_use"]
            unanswered = [call["id"] for call in calls]
            if seen & set(unanswered) or len(set(unanswered)) < len(unanswered) or "" in unanswered:
                return False
            seen |= set(unanswered)
    return not unanswered


class Site:
    """A project folder, and the `headway` commands that run in it."""

    def __init__(self, folder, **environment):
        self.folder = folder
        self.environment = environment
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))

    def configure(self, provider, agent="", rest="", tools=None, top=""):
        head = f'{top}[providers.a]\nbase_url = "{provider.url}"\ndialect = "{provider.dialect}"\n'
        self.write("headway.toml", f'{head}[agents.default]\nmodels = ["a/m"]\n{agent}\n{rest}')
        if tools:
            self.write("mytools.py", "import os, time, headway\n" + textwrap.dedent(tools))

    def lines(self, name):
        return path.read_text().splitlines() if (path := self.folder / name).exists() else []

    def spawn(self, *arguments, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [sys.executable, "-m", "headway", *arguments]
        environment = {**os.environ, **self.environment, **(env or {})}
        self._processes.append(subprocess.Popen(command, cwd=self.folder, env=environment, text=True, **options))
        return self._processes[-1]

    def run(self, *arguments, input="", env=None):
        process = self.spawn(*arguments, env=env, stdin=subprocess.PIPE)
        out, err = process.communicate(input, timeout=120)
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, status=0, **options):
        done = self.run(*arguments, "--json", **options)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    def worker(self, *options, env=None, wait=True):
        """Each worker has its own temporary folder, as it would on a machine of its own."""
        log = self.folder / f"worker-{len(self._processes)}.log"
        machine = self.folder / f".machine-{len(self._processes)}"
        machine.mkdir(exist_ok=True)
        env = {"TMPDIR": str(machine), **(env or {})}
        with log.open("w") as output:
            process = self.spawn("worker", *options, env=env, stdout=output, stderr=output)
        process.log = log
        deadline = time.monotonic() + 60
        while wait and "serving" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.03)
        return process

    def connect(self, **overrides):
        names = {"address": "TEMPORAL_ADDRESS", "task_queue": "HEADWAY_TASK_QUEUE", "store": "HEADWAY_STORE"}
        options = {option: self.environment.get(name) for option, name in names.items()}
        return headway.connect(config=self.folder / "headway.toml", **options | overrides)


class TemporalServer:
    """A dev server of its own, which can be killed and started again on the same port and file."""

    def __init__(self, folder, tuned=True, settings=(), options=()):
        (port,) = free_ports(0)
        self.address = f"127.0.0.1:{port}"
        self._command = [server_program.find(os.environ.get("HEADWAY_TEMPORAL_BIN")), "server", "start-dev"]
        self._command += ["--headless", "--ip", "127.0.0.1", "--port", str(port), "--log-level", "never"]
        self._command += ["--db-filename", str(folder / f"temporal-{port}.db"), *(TUNING if tuned else ())]
        self._command += [word for setting in settings for word in ("--dynamic-config-value", setting)]
        self._command += options

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True)
        assert any(self.address.split(":")[1] in line for line in self._process.stdout), "the server did not start"

    @property
    def pid(self):
        return self._process.pid

    def kill(self):
        self._process.kill()
        self._process.wait()


class Postgres:
    @staticmethod
    def programs():
        found = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None) or shutil.which("initdb")
        return found and Path(found).resolve().parent

    def __enter__(self):
        self._folder = tempfile.mkdtemp(prefix="headway-postgres-")
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self._user:
            shutil.chown(self._folder, self._user)
        (self.port,) = free_ports(0)
        self._run("initdb", "-U", "headway", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        with suppress(subprocess.CalledProcessError):  # A test may have left it stopped.
            self.stop("immediate")
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder} -F"
        self._run("pg_ctl", "-o", options, "-l", f"{self._folder}/log", "-w", "start")

    @property
    def pid(self):
        return int(Path(self._folder, "data/postmaster.pid").read_text().split()[0])

    def stop(self, mode="fast"):
        self._run("pg_ctl", "-m", mode, "stop")

    def restart(self, seconds):
        self.stop()
        time.sleep(seconds)
        self.start()

    def fail_over(self, url, seconds):
        """Cuts every connection to a database. Those that are made in the next `seconds` stay read-only for good."""
        name = url.rpartition("/")[2]
        with psycopg.connect(f"postgresql://headway@127.0.0.1:{self.port}/postgres", autocommit=True) as connection:
            connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
            connection.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
            time.sleep(seconds)
            connection.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"postgresql://headway@127.0.0.1:{self.port}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql://headway@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        command = [self.programs() / program, "-D", f"{self._folder}/data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)


class PgBouncer:
    """In transaction mode, with fewer sessions than clients, so that each transaction may get another."""

    @staticmethod
    def program():
        return shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")

    def __init__(self, postgres):
        (self.port,) = free_ports(0)
        self._postgres = postgres

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="headway-pgbouncer-"))
        self._folder.chmod(0o755)
        (self._folder / "users").write_text('"headway" ""\n')
        (self._folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {self.port}\nunix_socket_dir =\nauth_type = trust\nauth_file = {self._folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\n"
        )
        user = "nobody" if os.geteuid() == 0 else None
        self._process = subprocess.Popen([self.program(), "-q", self._folder / "ini"], user=user)
        until(self._listens)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def through(self, address):
        return address.replace(f":{self._postgres.port}", f":{self.port}")

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Cable:
    """Relays a loopback port, and can be pulled: an outage for those who connect through it, and no one else."""

    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open = []
        self.port = self._listener.getsockname()[1]
        self.pulled = False
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open.append(self._listener)
        self.pull()

    def through(self, address):
        return address.replace(f":{self._target}", f":{self.port}")

    def pull(self):
        self.pulled = True
        while self._open:
            with suppress(OSError), self._open.pop() as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def plug(self):
        self.pulled = False

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                far = socket.socket()
                if self.pulled or far.connect_ex(("127.0.0.1", self._target)):
                    near.close()
                    far.close()
                    continue
                self._open += [near, far]
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    @staticmethod
    def _relay(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
