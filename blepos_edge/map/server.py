"""The map's web server. It is read-only, and serves nothing but the page, the site's drawing and the feed."""

import contextlib
import ipaddress
import json
import logging
import socket
import time
from typing import Iterator
from urllib.parse import urlsplit

import bottle

from blepos_edge.map.feed import Feed
from blepos_edge.site import Site
from blepos_edge.web.app import page_app
from blepos_edge.web.server import EVERY_ADDRESS, as_url, serving_app

log = logging.getLogger(__name__)

DEFAULT_PORT = 8484
FRAME_S = 0.1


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
    app = page_app(site, "blepos_edge.map", ["map.js", "map.css"])

    @app.hook("before_request")
    def guard() -> None:
        if not _is_ours(bottle.request.environ.get("HTTP_HOST", ""), bind):
            bottle.abort(403, "Open the map by this machine's own name or address.")

    @app.get("/events")
    def events() -> Iterator[str]:
        bottle.response.content_type = "text/event-stream"
        since_s = 0.0
        while True:
            now_s = time.monotonic()
            yield f"retry: 1000\ndata: {json.dumps(feed.news(since_s), separators=(',', ':'))}\n\n"
            since_s = now_s
            time.sleep(FRAME_S)

    return app


@contextlib.contextmanager
def serving(site: Site, port: int, bind: str = "127.0.0.1") -> Iterator[str]:
    """Serve the map in the background, and yield its address. Port 0 takes any free one."""
    feed = Feed(site)
    with serving_app(make_app(site, feed, bind), port, bind) as port, contextlib.closing(feed.connection):
        if not _is_loopback(bind):
            log.warning("the map has no password: whoever can reach %s sees where every tag is", bind)
        feed.connection.start()
        yield as_url(socket.gethostname() if bind in EVERY_ADDRESS else bind, port)
