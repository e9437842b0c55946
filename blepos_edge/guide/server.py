"""The survey's web server. Every path begins with a secret that is new each time, and that only the terminal shows."""

import hmac
import json
import math
import secrets
from typing import Any, Callable, Dict, Iterable

import bottle
import numpy as np

from blepos_edge.base.errors import UserError
from blepos_edge.guide.guide import Guide, Refusal
from blepos_edge.guide.news import news
from blepos_edge.web.app import page_app
from blepos_edge.web.drawing import draw

DEFAULT_PORT = 8485
SECRET_BYTES = 16
MAX_REQUEST_BYTES = 2000


class Gatekeeper:
    """A WSGI application that passes on only the requests under /<secret>/."""

    def __init__(self, app: bottle.Bottle) -> None:
        self._app = app
        self.secret = secrets.token_urlsafe(SECRET_BYTES)

    def __call__(self, environ: Dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        given, slash, rest = environ.get("PATH_INFO", "")[1:].partition("/")
        if not hmac.compare_digest(given.encode(errors="replace"), self.secret.encode()):
            respond("404 Not Found", [("Content-Type", "text/plain")])
            return [b"Open the whole address that `blepos survey` printed. Each run has a new one.\n"]
        if not slash:  # the page's own addresses are relative
            respond("302 Found", [("Location", f"/{self.secret}/")])
            return [b""]
        return self._app({**environ, "PATH_INFO": "/" + rest}, respond)


def make_app(guide: Guide) -> bottle.Bottle:
    drawing = draw(guide.site)
    app = page_app(lambda: drawing, "blepos_edge.guide", ["survey.js", "survey.css"])
    by_rooms = any(zone.walls for zone in guide.site.zones)

    @app.get("/api/news")
    def tell() -> Dict[str, Any]:
        return {**news(guide), "by_rooms": by_rooms}

    @app.post("/api/<action>")
    def act(action: str) -> Dict[str, Any]:
        try:
            _act(guide, action, _request_keys())
        except (Refusal, UserError) as refusal:
            bottle.response.status = 409
            return {"refusal": str(refusal)}
        return tell()

    return app


def _request_keys() -> Dict[str, Any]:
    length = bottle.request.environ.get("CONTENT_LENGTH", "")
    try:
        if not 0 < int(length) <= MAX_REQUEST_BYTES:
            raise ValueError(length)
        return dict(json.loads(bottle.request.environ["wsgi.input"].read(int(length)).decode()))
    except (ValueError, TypeError, RecursionError):
        raise bottle.HTTPError(400, f"Send a JSON object of up to {MAX_REQUEST_BYTES} bytes.") from None


def _act(guide: Guide, action: str, keys: Dict[str, Any]) -> None:
    site = guide.site
    floors = range(len(site.floors))
    actions: Dict[str, Callable[[], None]] = {
        "tag": lambda: guide.choose_tag(_given(keys, "name", lambda name: name is None or isinstance(name, str))),
        "zone": lambda: guide.start_in_zone(
            site.names.zones.index(_given(keys, "name", site.names.zones.__contains__))
        ),
        "room": lambda: guide.start_in_room_at(int(_given(keys, "floor", floors.__contains__)), _place_m(keys)),
        "spot": lambda: guide.start_at_spot(int(_given(keys, "floor", floors.__contains__)), _place_m(keys)),
        "undo": lambda: guide.undo(_given(keys, "number", _is_number)),
        "stop": guide.stop,
        "finish": guide.finish,
        "resume": guide.resume,
        "end": guide.end,
    }
    if action not in actions:
        raise bottle.HTTPError(404)
    actions[action]()


def _given(keys: Dict[str, Any], key: str, is_sound: Callable[[Any], bool]) -> Any:
    if key not in keys or not is_sound(keys[key]):
        raise bottle.HTTPError(400, f"{key} is missing, or is none that this site has.")
    return keys[key]


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and abs(value) < 1e12 and math.isfinite(value)


def _place_m(keys: Dict[str, Any]) -> np.ndarray:
    return np.array([_given(keys, "x_m", _is_number), _given(keys, "y_m", _is_number)], float)
