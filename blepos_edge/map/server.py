"""The map's web server. It is read-only, and serves the page, the news, the history and the metrics."""

import contextlib
import ipaddress
import logging
import socket
from typing import Any, Dict, Iterator
from urllib.parse import urlsplit

import bottle

from blepos_edge.map import metrics, past
from blepos_edge.map.checks import text
from blepos_edge.map.watcher import Watcher
from blepos_edge.site import Site
from blepos_edge.web.app import page_app
from blepos_edge.web.server import EVERY_ADDRESS, as_url, serving_app

log = logging.getLogger(__name__)

DEFAULT_PORT = 8484
PAGE_FILES = ("map.js", "map.css", "tags.js", "past.js", "words.js")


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


def make_app(watcher: Watcher, bind: str) -> bottle.Bottle:
    app = page_app(lambda: watcher.drawing, "blepos_edge.map", PAGE_FILES)
    past.add_routes(app, watcher)

    @app.hook("before_request")
    def guard() -> None:
        if not _is_ours(bottle.request.environ.get("HTTP_HOST", ""), bind):
            bottle.abort(403, "Open the map by this machine's own name or address.")

    @app.get("/news")
    def news() -> Dict[str, Any]:
        """Pages ask several times a second. A stream would take one of the six connections that a browser allows."""
        feed, given = watcher.feed, bottle.request.query
        trouble = feed.trouble
        view = None if trouble else feed.health
        is_known = view and given.get("health") == str(view.health.time_s)
        return {
            **feed.news(given.get("edition", ""), given.get("version", -1, type=int)),
            "site": watcher.drawing.version,
            "history": bool(watcher.keeper),
            "trouble": trouble,
            "faults": watcher.faults(),
            "health": view and str(view.health.time_s),
            "method": view and text(view.health.pipeline.method),
            "anchors": None if is_known else view.anchors if view else [],
        }

    @app.get("/metrics")
    def for_prometheus() -> bytes:
        bottle.response.content_type = metrics.CONTENT_TYPE
        return metrics.render(watcher)

    return app


@contextlib.contextmanager
def serving(site: Site, port: int, bind: str = "127.0.0.1") -> Iterator[str]:
    """Serve the map in the background, and yield its address. Port 0 takes any free one."""
    watcher = Watcher(site)
    with serving_app(make_app(watcher, bind), port, bind) as port, watcher:
        if not _is_loopback(bind):
            log.warning("the map has no password: whoever can reach %s sees where every tag is and was", bind)
        yield as_url(socket.gethostname() if bind in EVERY_ADDRESS else bind, port)
