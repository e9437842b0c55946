"""The routes that every page has: its files, the site's drawing and the floor plans."""

import mimetypes
import pkgutil
from typing import Any, Dict, Sequence

import bottle

from blepos_edge.base.errors import UserError
from blepos_edge.site import Site
from blepos_edge.web.drawing import describe

SHARED_FILES = ("view.js", "painter.js", "rows.js", "base.css")
CONTENT_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def page_app(site: Site, package: str, files: Sequence[str]) -> bottle.Bottle:
    """files: those in the package's folder `page` that are served, besides index.html."""
    app = bottle.Bottle()
    package_of = {**dict.fromkeys(SHARED_FILES, "blepos_edge.web"), **dict.fromkeys(["index.html", *files], package)}
    images = {index: floor.plan.image for index, floor in enumerate(site.floors) if floor.plan}
    try:
        plans = {index: image.read_bytes() for index, image in images.items()}
    except OSError as error:
        key = "floor, plan.image" if site.floor_names else "floor_plan.image"
        raise UserError(f"{site.path}: {key}: cannot read {error.filename}: {error.strerror}.") from error

    @app.hook("before_request")
    def add_headers() -> None:
        bottle.response.headers.update(HEADERS)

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

    @app.get("/<name:re:[a-z.]*>")
    def page(name: str) -> Any:
        name = name or "index.html"
        if name not in package_of:
            raise bottle.HTTPError(404)
        bottle.response.content_type = f"{CONTENT_TYPES[name.rpartition('.')[2]]}; charset=utf-8"
        return pkgutil.get_data(package_of[name], f"page/{name}")

    return app
