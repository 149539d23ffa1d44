"""Where certificate authorities are found. tools/wheel.sh runs these against the wheel too."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import COMMAND, run

import arraystash as st

BUNDLES = {
    "Debian": "ssl/certs/ca-certificates.crt",
    "Red Hat": "pki/tls/certs/ca-bundle.crt",
    "Fedora": "pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "SUSE": "ssl/ca-bundle.pem",
    "Alpine": "ssl/cert.pem",
}


@pytest.fixture
def url(web, nginx, monkeypatch):
    for name in "SSL_CERT_FILE", "SSL_CERT_DIR":
        monkeypatch.delenv(name, raising=False)
    np.save(web.folder / "x.npy", [[4, 5]])
    return f"https://127.0.0.1:{nginx.tls_port}/{web.folder.name}/x.npy"


@pytest.fixture
def on_another_host():
    """The start of a command line whose command, and no other, sees the folder etc as /etc."""
    os.mkdir("etc")
    start = ["unshare", "-rm", "sh", "-c", 'mount --bind etc /etc && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*start, "true"], check=False).returncode:
        pytest.skip("this user may not have a mount namespace")
    return start


@pytest.fixture
def hashed_folder(nginx):
    if not shutil.which("openssl"):
        pytest.skip("the openssl command is not installed")
    name = run("openssl", "x509", "-noout", "-subject_hash", "-in", nginx.ca_bundle).stdout.strip()
    os.mkdir("hashed")
    shutil.copy(nginx.ca_bundle, f"hashed/{name}.0")
    return os.path.abspath("hashed")


@pytest.mark.parametrize("system", BUNDLES)
def test_the_hosts_bundle_is_found(url, nginx, on_another_host, system):
    assert "certificate" in run(*on_another_host, COMMAND, "cat", url, status=2).stderr
    bundle = Path("etc", BUNDLES[system])
    bundle.parent.mkdir(parents=True)
    shutil.copy(nginx.ca_bundle, bundle)
    assert run(*on_another_host, COMMAND, "cat", url).stdout == "4 5\n"


def test_a_folder_is_enough_on_a_host_with_no_bundle(url, hashed_folder, on_another_host):
    assert run(*on_another_host, COMMAND, "cat", url, SSL_CERT_DIR=hashed_folder).stdout == "4 5\n"


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_openssls_variables_are_followed(url, nginx, hashed_folder, monkeypatch, variable):
    with pytest.raises(OSError, match="certificate"):
        st.open(url)
    folders = f"{Path.cwd()}:{hashed_folder}"
    monkeypatch.setenv(variable, folders if variable == "SSL_CERT_DIR" else str(nginx.ca_bundle))
    assert st.open(url)[0].tolist() == [[4, 5]]
