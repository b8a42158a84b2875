"""Names, certificates and client processes for tests of real sockets. Every name leads to loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

from adapters import OpenAICompatibleAdapter as OpenAI
from tests.support.loopback import PATIENCE, LoopbackCase

KEY = "sk-made/Up+quince=key"
REMOTE = "models.example"


class SealedCase(LoopbackCase):
    """No proxy variable is inherited, and no name can lead off this machine."""

    def setUp(self):
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        self.enterContext(mock.patch.dict(os.environ, inherited, clear=True))
        os.environ["no_proxy"] = "unused.example"  # with none at all, macOS and Windows use their settings
        resolve = socket.getaddrinfo
        self.resolver = self.enterContext(mock.patch("socket.getaddrinfo"))
        self.resolver.side_effect = lambda host, *rest, **named: resolve("127.0.0.1", *rest, **named)

    def remote(self, url, **settings):
        return self.connect(OpenAI, url, allow_remote=True, **settings)


def certificate(folder, name):
    """The path of a throw-away certificate, which is its own CA, and the path of its key."""
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
        f" -keyout {name}.key -out {name}.pem"
        f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1,DNS:{REMOTE}"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return Path(folder, f"{name}.pem"), Path(folder, f"{name}.key")


def start_program(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.Popen(
        command, cwd=Path(__file__).parents[2], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def run_program(program, *arguments):
    """What a program prints in a fresh interpreter."""
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True, timeout=3 * PATIENCE)
