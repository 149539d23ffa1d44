"""SeaweedFS and nginx on loopback, for the tests and the benchmarks."""

import atexit
import contextlib
import dataclasses
import getpass
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

SERVERS = Path(__file__).resolve().parents[2] / ".venv" / "servers" / "bin"
KEY, SECRET, REGION = "tester", "a/secret+for+loopback", "us-east-1"


def isolate_from_aws():
    """No credentials of the user's, no metadata look-up, and no request off this machine."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{_refusing.getsockname()[1]}",
        no_proxy=",".join(filter(None, [os.environ.get("no_proxy"), "127.0.0.1,localhost"])),
    )


def _bound_socket():
    bound = socket.socket()
    bound.bind(("127.0.0.1", 0))
    return bound


_refusing = _bound_socket()
atexit.register(_refusing.close)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(_bound_socket()).getsockname()[1] for _ in range(count)]


def find_program(name):
    return shutil.which(name, path=os.pathsep.join([str(SERVERS), os.environ["PATH"], "/usr/sbin"]))


@contextlib.contextmanager
def _running(command, folder, get_ready):
    log = folder / "log"
    # So that not even a crash of the tests leaves it running.
    tied = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []
    with log.open("w") as file:
        process = subprocess.Popen([*tied, *command], cwd=folder, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + 90
        while True:
            try:
                get_ready()
                break
            except Exception as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    tail = log.read_text()[-3000:]
                    raise RuntimeError(f"{command[0]} did not start:\n{tail}") from error
                time.sleep(0.1)
        yield
    finally:
        process.kill()
        process.wait()


def s3_client(endpoint, **config):
    import boto3
    from botocore.config import Config

    return boto3.client(
        "s3",
        endpoint_url=endpoint,
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        region_name=REGION,
        config=Config(
            retries={"total_max_attempts": 1},
            request_checksum_calculation="when_required",
            **config,
        ),
    )


@dataclasses.dataclass
class Seaweed:
    port: int
    bucket: str = "bucket"

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"


@contextlib.contextmanager
def seaweedfs(folder):
    """An S3 server that checks signatures, with one bucket. Its next write waits until it has run
    for 15 seconds."""
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": KEY, "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = "master", "volume", "filer", "s3"
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "s3.ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.raftHashicorp": "true",
        "master.electionTimeout": "500ms",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 32,
        "volume.minFreeSpace": "100MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    server = Seaweed(ports["s3.port"])
    client = s3_client(server.endpoint)

    def get_ready():
        with contextlib.suppress(client.exceptions.BucketAlreadyOwnedByYou):
            client.create_bucket(Bucket=server.bucket)
        client.put_object(Bucket=server.bucket, Key="ready", Body=bytes(10_000))

    command = [find_program("weed"), "server", *(f"-{n}={v}" for n, v in flags.items())]
    try:
        with _running(command, folder, get_ready):
            yield server
    finally:
        for part in parts:  # it has no flag for where these go
            Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port']}.sock").unlink(missing_ok=True)


@dataclasses.dataclass
class Nginx:
    root: Path
    port: int
    tls_port: int
    ca_bundle: Path


@contextlib.contextmanager
def nginx(folder):
    """Serves `root` plainly and over TLS. /whole/PATH ignores Range; /to?URL redirects."""
    import trustme

    server = Nginx(folder / "root", *free_ports(2), folder / "ca.pem")
    server.root.mkdir()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(server.ca_bundle)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "s.pem")
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; user {getpass.getuser()}; pid pid; error_log stderr;
        events {{ worker_connections 512; }}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path temp;" for kind in kinds)}
            server {{
                listen 127.0.0.1:{server.port}; listen 127.0.0.1:{server.tls_port} ssl;
                ssl_certificate s.pem; ssl_certificate_key s.pem;
                root root;
                location /whole/ {{ alias root/; max_ranges 0; }}
                location = /to {{ return 302 $args; }}
            }}
        }}""")
    command = [find_program("nginx"), "-p", folder, "-e", "stderr", "-c", folder / "nginx.conf"]
    with _running(
        command, folder, lambda: socket.create_connection(("127.0.0.1", server.port)).close()
    ):
        yield server
