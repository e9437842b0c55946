"""The map's web server. It is read-only, and serves nothing but the page, the site's drawing and the feed."""

import contextlib
import ipaddress
import json
import logging
import mimetypes
import pkgutil
import socket
import socketserver
import threading
import time
from typing import Any, Dict, Iterator
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

import bottle

from blepos_edge.base.errors import UserError
from blepos_edge.map.feed import Feed
from blepos_edge.site import Anchor, Site

log = logging.getLogger(__name__)

DEFAULT_PORT = 8484
PAGE_FILES = {
    "": ("index.html", "text/html"),
    "map.js": ("map.js", "text/javascript"),
    "view.js": ("view.js", "text/javascript"),
    "map.css": ("map.css", "text/css"),
}
FRAME_S = 0.1
MAX_CONNECTIONS = 64
STALL_LIMIT_S = 5.0  # a browser that takes nothing for this long is dropped
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def describe(site: Site) -> Dict[str, Any]:
    """What the page draws of a site. Ports, tags' addresses and the broker's settings stay here."""
    return {
        "name": site.name,
        "box": site.box_m.tolist(),
        "floors": [_describe_floor(site, index) for index in range(len(site.floors))],
        "absent_after_s": site.positioning.usual_absent_after_s,
        "labels": site.tags.labels,
    }


def _describe_floor(site: Site, index: int) -> Dict[str, Any]:
    floor = site.floors[index]
    box_m = [floor.outline_m.min(axis=0).tolist(), floor.outline_m.max(axis=0).tolist()]
    zones = [zone for zone in site.zones if site.floor_of(zone) == index]
    return {
        "name": floor.name,
        "outline": floor.outline_m.tolist(),
        "zones": [{"name": zone.name, "outline": zone.outline_m.tolist()} for zone in zones],
        "walls": [wall.line_m.tolist() for wall in site.all_walls if site.floor_of(wall) == index],
        "anchors": [_describe_anchor(anchor) for anchor in site.anchors if site.floor_of(anchor) == index],
        "plan": floor.plan and (box_m if floor.plan.corners_m is None else floor.plan.corners_m.tolist()),
    }


def _describe_anchor(anchor: Anchor) -> Dict[str, Any]:
    flat = abs(anchor.pitch_deg) >= 60
    facing = anchor.axes[2 if flat else 0, :2].tolist() if anchor.angles else None
    return {"id": anchor.id, "at": anchor.position_m[:2], "facing": facing, "flat": flat}


def _is_ours(host_header: str, bind: str) -> bool:
    """A name that someone else controls could be pointed at this machine, to let their page read the map."""
    try:
        name = urlsplit("//" + host_header).hostname or ""
        own = socket.gethostname().lower()
        own_names = ["localhost"] + ([] if _is_loopback(bind) else [own, f"{own}.local", bind.lower()])
        return name in own_names or ipaddress.ip_address(name).is_loopback or not _is_loopback(bind)
    except ValueError:
        return False


def _is_loopback(bind: str) -> bool:
    return bind in ("localhost", "::1") or bind.startswith("127.")


def make_app(site: Site, feed: Feed, bind: str) -> bottle.Bottle:
    app = bottle.Bottle()
    images = {index: floor.plan.image for index, floor in enumerate(site.floors) if floor.plan}
    try:
        plans = {index: image.read_bytes() for index, image in images.items()}
    except OSError as error:
        key = "floor, plan.image" if site.floor_names else "floor_plan.image"
        raise UserError(f"{site.path}: {key}: cannot read {error.filename}: {error.strerror}.") from error

    @app.hook("before_request")
    def guard() -> None:
        bottle.response.headers.update(HEADERS)
        if not _is_ours(bottle.request.environ.get("HTTP_HOST", ""), bind):
            bottle.abort(403, "Open the map by this machine's own name or address.")

    @app.get("/site.json")
    def drawing() -> Dict[str, Any]:
        return describe(site)

    @app.get("/plan/<floor:int>")
    def floor_plan(floor: int) -> bytes:
        if floor not in plans:
            raise bottle.HTTPError(404)
        bottle.response.content_type = mimetypes.guess_type(str(images[floor]))[0] or "image/webp"
        bottle.response.headers["Content-Security-Policy"] = "sandbox"  # an SVG file can hold scripts
        return plans[floor]

    @app.get("/events")
    def events() -> Iterator[str]:
        bottle.response.content_type = "text/event-stream"
        since_s = 0.0
        while True:
            now_s = time.monotonic()
            yield f"retry: 1000\ndata: {json.dumps(feed.news(since_s), separators=(',', ':'))}\n\n"
            since_s = now_s
            time.sleep(FRAME_S)

    @app.get("/<name:re:[a-z.]*>")
    def page(name: str) -> Any:
        if name not in PAGE_FILES:
            raise bottle.HTTPError(404)
        bottle.response.content_type = f"{PAGE_FILES[name][1]}; charset=utf-8"
        return pkgutil.get_data("blepos_edge.map", f"page/{PAGE_FILES[name][0]}")

    return app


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


@contextlib.contextmanager
def serving(site: Site, port: int, bind: str = "127.0.0.1") -> Iterator[str]:
    """Serve the map in the background, and yield its address. Port 0 takes any free one."""
    feed = Feed(site)
    app = make_app(site, feed, bind)
    try:
        server = _Server(bind, port)
    except OSError as error:
        raise UserError(f"cannot serve on {bind} port {port}: {error.strerror}. Choose another with --port.") from error
    if not _is_loopback(bind):
        log.warning("the map has no password: whoever can reach %s sees where every tag is", bind)
    server.set_app(app)
    with server, contextlib.closing(feed.connection):
        feed.connection.start()
        threading.Thread(target=server.serve_forever, args=(0.1,), name="map", daemon=True).start()
        host = socket.gethostname() if bind in ("0.0.0.0", "::") else f"[{bind}]" if ":" in bind else bind
        try:
            yield f"http://{host}:{server.server_port}/"
        finally:
            server.shutdown()
