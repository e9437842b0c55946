"""The routes that every page has: its files, the site's drawing and the floor plans."""

import pkgutil
from typing import Any, Callable, Dict, Sequence

import bottle

from blepos_edge.web.drawing import Drawing

SHARED_FILES = ("view.js", "painter.js", "labels.js", "plan.js", "rows.js", "base.css")
CONTENT_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def page_app(drawing: Callable[[], Drawing], package: str, files: Sequence[str]) -> bottle.Bottle:
    """drawing: gives the current one. files: those in the package's folder `page` to serve, besides index.html."""
    app = bottle.Bottle()
    package_of = {**dict.fromkeys(SHARED_FILES, "blepos_edge.web"), **dict.fromkeys(["index.html", *files], package)}

    @app.hook("before_request")
    def add_headers() -> None:
        bottle.response.headers.update(HEADERS)

    @app.get("/site.json")
    def description() -> Dict[str, Any]:
        return drawing().description

    @app.get("/plan/<floor:int>")
    def floor_plan(floor: int) -> bytes:
        plans = drawing().plans
        if floor not in plans:
            raise bottle.HTTPError(404)
        bottle.response.content_type = plans[floor].content_type
        bottle.response.headers["Content-Security-Policy"] = "sandbox"  # an SVG file can hold scripts
        return plans[floor].content

    @app.get("/<name:re:(?:[a-z]+[.][a-z]+)?>")
    def page(name: str) -> Any:
        name = name or "index.html"
        if name not in package_of:
            raise bottle.HTTPError(404)
        bottle.response.content_type = f"{CONTENT_TYPES[name.rpartition('.')[2]]}; charset=utf-8"
        return pkgutil.get_data(package_of[name], f"page/{name}")

    return app
