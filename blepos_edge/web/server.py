"""A web server in the background, with a limit on its browsers and on how long one may stall."""

import contextlib
import logging
import socket
import socketserver
import threading
from typing import Any, Iterator
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from blepos_edge.base.errors import UserError

log = logging.getLogger(__name__)

EVERY_ADDRESS = ("0.0.0.0", "::")
MAX_CONNECTIONS = 64
STALL_LIMIT_S = 5.0  # a browser that takes nothing for this long is dropped


class _Handler(WSGIRequestHandler):
    timeout = STALL_LIMIT_S

    def log_message(self, *_: Any) -> None:
        pass

    def get_stderr(self) -> Any:
        return _Discard()


class _Discard:
    """Takes the traceback that wsgiref prints for each browser that goes away."""

    write = flush = staticmethod(lambda *_: None)


class _Server(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads, block_on_close = True, False

    def __init__(self, bind: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in bind else socket.AF_INET
        self._room = threading.BoundedSemaphore(MAX_CONNECTIONS)
        super().__init__((bind, port), _Handler)

    def verify_request(self, request: Any, _address: Any) -> bool:
        request.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)  # so that a stall shows soon
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, address: Any) -> None:
        try:
            super().finish_request(request, address)
        finally:
            self._room.release()

    def handle_error(self, _request: Any, address: Any) -> None:
        log.debug("the browser at %s stalled or went away", address, exc_info=True)


def as_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


@contextlib.contextmanager
def serving_app(app: Any, port: int, bind: str) -> Iterator[int]:
    """Serve a WSGI application, and yield the port. Port 0 takes any free one."""
    try:
        server = _Server(bind, port)
    except OSError as error:
        raise UserError(f"cannot serve on {bind} port {port}: {error.strerror}. Choose another with --port.") from error
    server.set_app(app)
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="web", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
