"""The reward server's socket: which address it may have, and running the app on it until a signal comes."""

import ipaddress
import resource
import socket
from contextlib import suppress

import uvicorn
from fastapi import FastAPI

from mshep_rl.errors import ConfigError
from mshep_rl.runtime.processes import address_family
from mshep_rl.scoring.client import TOKEN_VARIABLE

BACKLOG = 65_535
FINISH_S = 60
"""How long the server goes on with what it has accepted, after the signal."""
_MAX_OPEN_FILES = 2**20


def address_for(host: str, token: str) -> str:
    """Returns the IP address to listen on, and refuses one beyond loopback if there is no token.

    As for a socket, an empty host is every address.
    """
    try:
        found = socket.getaddrinfo(host or None, 0, address_family(host), flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"--host {host} is no address, and no name of one ({error})") from None
    *_, socket_address = found[0]
    address = str(socket_address[0])
    if not token and not ipaddress.ip_address(address).is_loopback:
        raise ConfigError(
            f"--host {host} lets other machines in, so it needs a token. Set {TOKEN_VARIABLE} to a secret, "
            "such as the output of `openssl rand -hex 32`, here and for each client"
        )
    return address


def open_listener(address: str, port: int) -> socket.socket:
    """Returns a listening socket, and raises this process's limit of open files."""
    # A rollout batch arrives as thousands of connections, each of which is an open file.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    open_files = min(hard_limit, _MAX_OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    listener = socket.create_server((address, port), family=address_family(address), backlog=BACKLOG)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer's body waits 40 ms for an ACK.
    return listener


def listen(app: FastAPI, listener: socket.socket) -> None:
    """Serves the app until SIGTERM or Ctrl-C, and then answers the requests that it has accepted."""

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            app.state.gate.closing.set()
            await super().shutdown(sockets)

    settings = uvicorn.Config(
        app, log_level="warning", backlog=BACKLOG, timeout_keep_alive=75, timeout_graceful_shutdown=FINISH_S
    )
    with suppress(KeyboardInterrupt):  # uvicorn passes the signal on once it has answered all that it had accepted.
        Server(settings).run([listener])
