"""A real llama-server on loopback, started by the command that a user would type."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_LONGEST_START = 60  # seconds


class Server:
    def __init__(self, port, log):
        self._address, self._log = f"http://127.0.0.1:{port}", log

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def ask(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self._address + path, data, {"Content-Type": "application/json"}
        )
        try:
            with _DIRECT.open(request, timeout=120) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                raise ConnectionError(error.read().decode()) from None


@contextlib.contextmanager
def serving(command):
    """Only a port and a verbose log are added to the command."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    words = ["env", *shlex.split(command), "--host", "127.0.0.1", "--port", str(port), "-v"]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
        server, environment = Server(port, Path(log.name)), os.environ | {"LLAMA_CACHE": folder}
        with subprocess.Popen(words, stdout=log, stderr=log, env=environment) as process:
            try:
                deadline = time.monotonic() + _LONGEST_START
                while True:
                    assert process.poll() is None and time.monotonic() < deadline, server.log[
                        -2000:
                    ]
                    with contextlib.suppress(OSError):
                        server.ask("/health")
                        break
                    time.sleep(0.05)
                yield server
            finally:
                process.kill()
