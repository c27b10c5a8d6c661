"""Real git behind a path, behind HTTP and behind SSH, all on loopback."""

import getpass
import os
import socket
import subprocess
import time
from base64 import b64encode
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from tests.core.sync.hosts import hosting
from tests.support.needs import program

WRITER, READER = "a-dummy-token-that-writes", "a-dummy-token-that-reads"


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    done = subprocess.run(["git", *identity, *map(str, arguments)], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


def bare_repository(path):
    git(path.parent, "init", "--quiet", "--bare", "--initial-branch=main", path)
    git(path, "config", "receive.autogc", "false")
    return path


def authorization(token):
    """The header's value, as a CI checkout keeps it."""
    return f"basic {b64encode(f'x-access-token:{token}'.encode()).decode()}"


@contextmanager
def git_over_http(repository):
    """Gives the URL of `git http-backend`. READER may fetch from it, and WRITER may push too."""

    def respond(handler):
        given = [value.lower() for value in handler.headers.get_all("Authorization", [])]
        token = next((t for t in (WRITER, READER) if given == [authorization(t).lower()]), None)
        if token is None:
            handler.reply(401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        elif token == READER and "git-receive-pack" in handler.path:
            words = f"Write access to repository not granted to {token}.\n"
            handler.reply(403, words.encode(), {"Content-Type": "text/plain"})
        else:
            handler.reply(*_backend_answer(handler, repository.parent))

    with hosting(respond) as server:
        yield f"{server.url}/{repository.name}"


def _backend_answer(handler, root):
    target = urlsplit(handler.path)
    variables = {
        "PATH": os.environ["PATH"],
        "GIT_PROJECT_ROOT": str(root),
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROTOCOL": handler.headers.get("Git-Protocol", ""),
        "REMOTE_USER": "writer",
        "REQUEST_METHOD": handler.command,
        "PATH_INFO": target.path,
        "QUERY_STRING": target.query,
        "CONTENT_TYPE": handler.headers.get("Content-Type", ""),
        "HTTP_CONTENT_ENCODING": handler.headers.get("Content-Encoding", ""),
    }
    output = subprocess.run(
        ["git", "http-backend"], input=handler.body, env=variables, capture_output=True
    ).stdout
    head, _, body = output.partition(b"\r\n\r\n")
    headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
    return int(headers.pop("Status", "200")[:3]), body, headers


@contextmanager
def ssh_server(folder):
    """Gives the start of a real sshd's URLs, and the command with which git can log in to it."""
    sshd = program("/usr/sbin/sshd")
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user.pub\nAuthenticationMethods publickey\n"
        f"KexAlgorithms curve25519-sha256\nSetEnv HOME={folder}\n"
    )
    if os.geteuid() == 0:
        # Run as root, sshd insists on this empty folder.
        Path("/run/sshd").mkdir(exist_ok=True)
    command = (
        f"ssh -F none -i {folder}/user -o IdentitiesOnly=yes -o BatchMode=yes "
        f"-o UserKnownHostsFile={folder}/known"
    )
    with subprocess.Popen([sshd, "-D", "-f", folder / "config", "-E", folder / "log"]) as server:
        try:
            _await_port(port, server)
            yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}", command
        finally:
            server.terminate()


def _await_port(port, server):
    while server.poll() is None:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.02)
    raise AssertionError("sshd did not start")
