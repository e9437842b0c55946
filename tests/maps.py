"""For the tests of the map's server, its pages and its history."""

import http.client
import json
import re
import time

import numpy as np
from harness import BLEPOS, Process, wait_for

COUNT_PIXELS = """([red, green, blue]) => {
    const canvas = document.getElementById("floor");
    const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let count = 0, x = 0, y = 0;
    for (let at = 0; at < data.length; at += 4)
        if (data[at] === red && data[at + 1] === green && data[at + 2] === blue && data[at + 3] === 255)
            [count, x, y] = [count + 1, x + at / 4 % canvas.width, y + at / 4 / canvas.width];
    return {count, x: x / count, y: y / count};
}"""
# Keeps the text of the last frame with its boxes, whether a shape came after it, and how often an image was drawn.
WATCH_CANVAS = """{
    const pen = CanvasRenderingContext2D.prototype;
    const watch = (name, before) => {
        const original = pen[name];
        pen[name] = function (...given) { before.apply(this, given); return original.apply(this, given); };
    };
    watch("clearRect", () => { window.frame = {texts: [], discs: []}; });
    watch("drawImage", image => { if (image instanceof Image) window.imageCount = (window.imageCount ?? 0) + 1; });
    watch("arc", (x, y, radius) => frame.discs.push({x, y, radius, textCount: frame.texts.length}));
    watch("fillText", function (text, x, y) {
        const size = this.measureText(text);
        frame.texts.push({text, box: [x - size.actualBoundingBoxLeft, y - size.actualBoundingBoxAscent,
            x + size.actualBoundingBoxRight, y + size.actualBoundingBoxDescent]});
    });
}"""


def serve(run, *arguments, program=BLEPOS):
    server = run.stack.enter_context(
        Process([*program, "map", run.site.path, "--port", 0, *arguments], run.folder / f"map{time.time()}.log")
    )
    server.port = int(wait_for(lambda: re.search(r"is at http://.*:(\d+)/", server.log), 60).group(1))
    server.url = f"http://127.0.0.1:{server.port}/"
    wait_for(lambda: "The broker" not in (get_json(server, "/news")["trouble"] or ""), 10)
    time.sleep(0.2)  # for its subscriptions
    return server


def get(server, path, host="localhost", method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=10)
    connection.request(method, path, headers={"Host": host})
    return connection.getresponse()


def get_json(server, path):
    return json.loads(get(server, path).read().decode())


def publish(run, ending, payload, **options):
    run.subscriber.connection.client.publish(f"blepos/{run.site.name}/{ending}", json.dumps(payload), **options)


def publish_position(run, tag, x_m=3, zone=None, **more):
    keys = {"tag": tag, "time_s": time.time(), "x_m": x_m, "y_m": 4, "accuracy_m": 0.5, "zone": zone, **more}
    publish(run, "tags/any/position", keys)


def fitted_pixels(page, site):
    """The middle of the canvas, and the pixels to a metre along x and y, in a fitted view."""
    box = page.locator("#floor").bounding_box()
    size_px = np.array([box["width"], box["height"]])
    scale = (np.maximum(size_px - 96, 0.85 * size_px) / np.ptp(site.box_m, axis=0)).min()
    return size_px / 2, np.array([scale, -scale])
