"""Real file servers on loopback. Each can be killed, and started again on its port.

Import the fixtures that a test module needs. `server.place()` gives a new folder on it.
"""

import getpass
import os
import secrets
import shutil
import socket
import stat
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
import pytest
from ports import free_port

from daybreak.consumers import lifecycle
from daybreak.host.certificates import issue_certificate
from daybreak.host.home import Home

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
HOST = "127.0.0.1"


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")
    assert found, f"{name} is not installed; `./run test` installs it"
    return found


def make_certificate(folder):
    """The authority's file, and one with the server's certificate and key."""
    home = Home(folder / "authority")
    lifecycle.prepare(home, "main")
    (folder / "server.pem").write_bytes(b"".join(issue_certificate(home, HOST)))
    return home.authority, folder / "server.pem"


def make_key(path, passphrase=""):
    command = [program("ssh-keygen"), "-q", "-t", "ed25519", "-a", "1", "-C", "", "-f", path]
    subprocess.run([*command, "-N", passphrase], check=True)
    return Path(f"{path}.pub").read_text().strip()


class Place:
    """A folder, as an action names it (`endpoint`) and as a test reaches it behind the server."""

    def __init__(self, path, endpoint=None, secrets=None):
        self.path = path
        self.endpoint = endpoint or {"url": str(path)}
        self.secrets = secrets or {}
        path.mkdir(parents=True, exist_ok=True)

    def write(self, name, data, mtime=None):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(data)
        if mtime:
            os.utime(self.path / name, (mtime, mtime))

    def files(self):
        """Every file's contents by its path, temporary ones too."""
        return self._each("*", Path.read_bytes)

    def _each(self, pattern, look):
        """It starts again if a file is renamed or removed meanwhile."""
        while True:
            with suppress(FileNotFoundError):
                found = [it for it in self.path.rglob(pattern) if stat.S_ISREG(it.lstat().st_mode)]
                return {str(path.relative_to(self.path)): look(path) for path in found}

    def mtime(self, name):
        return (self.path / name).stat().st_mtime

    def unfinished(self):
        """The size of each unfinished file."""
        return list(self._each(".daybreak-*", os.path.getsize).values())


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "files"
        self.root.mkdir(parents=True)
        self.port = free_port()
        self.secrets = {}
        self.process = None
        self._names = (f"place{number}" for number in count())

    def command(self):
        raise NotImplementedError

    def endpoint(self, name):
        raise NotImplementedError

    def place(self):
        name = next(self._names)
        return Place(self.root / name, self.endpoint(name), self.secrets)

    def configure(self, text):
        (self.folder / "config").write_text(text)
        return self.folder / "config"

    def start(self):
        if self.process:
            return self
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = psutil.Popen(
                self.command(), stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        deadline = time.monotonic() + 60
        while True:
            with suppress(ConnectionError), socket.create_connection((HOST, self.port)):
                return self
            assert self.process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.01)

    def processes(self):
        return [self.process, *self.process.children(recursive=True)] if self.process else []

    def signal(self, how):
        """`how` is kill, suspend or resume. It reaches the processes that serve connections."""
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                getattr(process, how)()

    def kill(self):
        if self.process:
            self.process.suspend()  # so that it forks no more
            self.signal("kill")
            self.process.wait()
            self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.kill()


class SftpServer(Server):
    """OpenSSH. It lets in the user who runs the tests, by key."""

    def __init__(self, folder):
        super().__init__(folder)
        self.host_key = make_key(folder / "host")
        keys = make_key(folder / "user"), make_key(folder / "locked", "open sesame")
        (folder / "authorized").write_text("\n".join(keys))
        self.secrets = {"SFTP_KEY": (folder / "user").read_bytes()}
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # its service would have made that

    def command(self):
        config = self.configure(f"""
            ListenAddress {HOST}:{self.port}
            HostKey {self.folder}/host
            AuthorizedKeysFile {self.folder}/authorized
            AuthenticationMethods publickey
            StrictModes no
            PidFile none
            MaxStartups 100
            Subsystem sftp internal-sftp
        """)
        return [program("sshd"), "-D", "-e", "-f", config]

    def endpoint(self, name):
        url = f"sftp://{getpass.getuser()}@{HOST}:{self.port}{self.root}/{name}"
        return {"url": url, "secret": "SFTP_KEY", "host_key": self.host_key}


class FtpServer(Server):
    """vsftpd. It has no MLSD, takes arguments of LIST for globs, and demands TLS session reuse."""

    def __init__(self, folder, tls=None):
        super().__init__(folder)
        self.tls = tls
        self.secret = "FTPS_PASSWORD" if tls else "FTP_PASSWORD"
        self.secrets = {self.secret: secrets.token_hex(8).encode()}
        (folder / "passwords").write_bytes(self.secrets[self.secret] + b"\n")
        self.ca_file, self.certificate = make_certificate(folder)
        self.settings = {}

    def command(self):
        # Without system accounts it serves only `anonymous`, who can still be given a password.
        on = [
            "listen",
            "run_as_launching_user",
            "anonymous_enable",
            "secure_email_list_enable",
            "write_enable",
            "anon_upload_enable",
            "anon_mkdir_write_enable",
            "anon_other_write_enable",
        ]
        off = ["anon_world_readable_only", "isolate", "isolate_network", "seccomp_sandbox"]
        if self.tls:
            on += ["ssl_enable", "allow_anon_ssl", "force_anon_data_ssl", "force_anon_logins_ssl"]
            on += ["implicit_ssl"] if self.tls == "implicit" else []
        settings = {
            **dict.fromkeys(on, "YES"),
            **dict.fromkeys(off, "NO"),
            "listen_address": HOST,
            "listen_port": self.port,
            "anon_root": self.root,
            "email_password_file": self.folder / "passwords",
            "rsa_cert_file": self.certificate,
            "ssl_ciphers": "HIGH",
            "delay_failed_login": 0,
            "max_per_ip": 0,
            **self.settings,
        }
        text = "".join(f"{key}={value}\n" for key, value in settings.items())
        return [program("vsftpd"), self.configure(text)]

    def endpoint(self, name):
        url = f"{'ftps' if self.tls else 'ftp'}://anonymous@{HOST}:{self.port}/~/{name}"
        tls = {"tls": self.tls, "ca_file": str(self.ca_file)} if self.tls else {}
        return {"url": url, "secret": self.secret, **tls}


class QuirkyFtpServer(Server):
    """pyftpdlib, which has MLSD. Folders with the names in `quirky_ftp.py` misbehave."""

    def __init__(self, folder):
        super().__init__(folder)
        self.secrets = {"QUIRKY_PASSWORD": secrets.token_hex(8).encode()}
        (folder / "password").write_bytes(self.secrets["QUIRKY_PASSWORD"])

    def command(self):
        script = Path(__file__).with_name("quirky_ftp.py")
        return [sys.executable, script, str(self.port), self.root, self.folder / "password"]

    def endpoint(self, name):
        return {"url": f"ftp://bank@{HOST}:{self.port}/{name}", "secret": "QUIRKY_PASSWORD"}


class WebServer(Server):
    """nginx, with HTTPS on `port` and HTTP on `plain_port`. `rules` go into its server block."""

    def __init__(self, folder, rules=""):
        super().__init__(folder)
        self.plain_port = free_port()
        self.ca_file, self.certificate = make_certificate(folder)
        self.rules = rules

    def command(self):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        config = self.configure(f"""
            daemon off; master_process off; pid {self.folder}/pid;
            {"user root;" if os.geteuid() == 0 else ""}
            events {{}}
            http {{
                access_log {self.folder}/access;
                {" ".join(f"{kind}_temp_path {self.folder}/spool;" for kind in kinds)}
                server {{
                    listen {HOST}:{self.plain_port};
                    listen {HOST}:{self.port} ssl;
                    ssl_certificate {self.certificate};
                    ssl_certificate_key {self.certificate};
                    root {self.root};
                    {self.rules}
                }}
            }}
        """)
        return [program("nginx"), "-e", "stderr", "-c", config]

    def endpoint(self, name):
        return {"url": f"https://{HOST}:{self.port}/{name}", "ca_file": str(self.ca_file)}


class Moto(Server):
    def command(self):
        return [sys.executable, "-m", "moto.server", "-H", HOST, "-p", str(self.port)]


class S3Server(WebServer):
    """moto behind nginx. moto keeps objects in memory, so `kill` ends only the front."""

    def __init__(self, folder):
        self.store = Moto(folder / "store")
        rules = f"""
            client_max_body_size 0;
            location / {{
                proxy_pass http://{HOST}:{self.store.port};
                proxy_http_version 1.1;
                proxy_request_buffering off;
                proxy_buffering off;
            }}
        """
        super().__init__(folder, rules)
        self.secrets = {"S3_KEYS": b"daybreak:" + secrets.token_hex(16).encode()}
        self.client = None

    def start(self):
        import boto3

        self.store.start()
        self.client = self.client or boto3.client(
            "s3",
            endpoint_url=f"http://{HOST}:{self.store.port}",
            region_name="us-east-1",
            aws_access_key_id="test",
            aws_secret_access_key="test",
        )
        return super().start()

    def endpoint(self, name):
        server = f"https://{HOST}:{self.port}"
        keys = {"secret": "S3_KEYS", "ca_file": str(self.ca_file)}
        return {"url": f"s3://{name}/in", "server": server, **keys}

    def place(self):
        name = next(self._names)
        self.client.create_bucket(Bucket=name)
        return Bucket(self.client, name, self.endpoint(name), self.secrets)

    def __exit__(self, *_):
        self.kill()
        self.store.kill()


class Bucket:
    """A `Place` in S3."""

    def __init__(self, client, name, endpoint, secrets):
        self.client, self.name, self.endpoint, self.secrets = client, name, endpoint, secrets

    def write(self, name, data, mtime=None):
        noted = {"mtime": str(mtime)} if mtime else {}
        self.client.put_object(Bucket=self.name, Key=f"in/{name}", Body=data, Metadata=noted)

    def _get(self, name):
        return self.client.get_object(Bucket=self.name, Key=f"in/{name}")

    def files(self):
        listed = self.client.list_objects_v2(Bucket=self.name).get("Contents", ())
        names = (each["Key"].removeprefix("in/") for each in listed)
        return {name: self._get(name)["Body"].read() for name in names}

    def mtime(self, name):
        return float(self._get(name)["Metadata"]["mtime"])

    def unfinished(self):
        sizes = []
        for each in self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", ()):
            upload = {"Bucket": self.name, "Key": each["Key"], "UploadId": each["UploadId"]}
            with suppress(self.client.exceptions.NoSuchUpload):  # it has just ended
                parts = self.client.list_parts(**upload).get("Parts", ())
                sizes.append(sum(part["Size"] for part in parts))
        return sizes


def _fixture(name, kind, *arguments):
    @pytest.fixture(name=f"{name}_server", scope="session")
    def server(tmp_path_factory):
        with kind(tmp_path_factory.mktemp(name), *arguments) as running:
            yield running

    return server


sftp_server = _fixture("sftp", SftpServer)
ftp_server = _fixture("ftp", FtpServer)
ftps_server = _fixture("ftps", FtpServer, "explicit")
quirky_server = _fixture("quirky", QuirkyFtpServer)
s3_server = _fixture("s3", S3Server)
https_server = _fixture("https", WebServer)


@pytest.fixture
def place(request, tmp_path):
    """`place("sftp")` is a new folder on that server, whose `server` can be killed."""
    numbers = count()

    def new(protocol):
        if protocol == "local":
            return Place(tmp_path / f"local{next(numbers)}")
        server = request.getfixturevalue(f"{protocol}_server").start()
        made = server.place()
        made.server = server
        return made

    return new
