"""Runs the reward server's app until a signal comes."""

import socket
from contextlib import suppress

import uvicorn
from fastapi import FastAPI

BACKLOG = 65_535
FINISH_S = 60
"""How long the server goes on with what it has accepted, after the signal."""


def listen(app: FastAPI, listener: socket.socket) -> None:
    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            app.state.gate.closing.set()
            await super().shutdown(sockets)

    settings = uvicorn.Config(
        app, log_level="warning", backlog=BACKLOG, timeout_keep_alive=75, timeout_graceful_shutdown=FINISH_S
    )
    with suppress(KeyboardInterrupt):  # uvicorn passes the signal on once it has answered all that it had accepted.
        Server(settings).run([listener])
