"""The two programs that the daemon's cost is measured against. Both read u-blox ports in bulk and publish with paho.

usage: rivals.py floor SITE MESSAGES_A_WINDOW
       rivals.py ordinary SITE MODEL
"""

import collections
import json
import sys
import time
from pathlib import Path

import numpy as np
import serial

from blepos_edge.broker.connection import Connection
from blepos_edge.config.load import load_site


def windows(site):
    """Each window's chunks of bytes, with their arrival times and anchors. It pauses between reads."""
    ports = [serial.Serial(receiver.port, timeout=0) for receiver in site.receivers]
    close_s = time.monotonic()
    while True:
        chunks, close_s = [], max(close_s + site.positioning.window_s, time.monotonic())
        while True:
            for anchor, port in enumerate(ports):
                data = port.read(1 << 16)
                if data:
                    chunks.append((time.time(), anchor, data))
            if time.monotonic() >= close_s:
                break
            time.sleep(min(0.01, max(close_s - time.monotonic(), 0)))
        yield chunks


def floor(site, publish, message_count):
    """Only reads the bytes, and publishes ready-made messages of a position's size."""
    messages = [(f"blepos/{site.name}/tags/{number:012d}/position", b"0" * 200) for number in range(int(message_count))]
    for chunks in windows(site):
        for topic, payload in messages if chunks else ():
            publish(topic, payload)


def ordinary(site, publish, model_path):
    """`cnn-attention` the usual way: NumPy and FilterPy for each tag and anchor, and PyTorch for one tag at a time.

    It has the model's filter settings and architecture. The weights are untrained, which costs the same.
    """
    import torch
    from filterpy.kalman import KalmanFilter

    from blepos_edge.inference.model import load_model
    from blepos_edge.training.cnn_attention import CnnAttentionNetwork

    torch.set_num_threads(1)
    settings = load_model(Path(model_path)).card.settings
    lengths, network = settings["distance_filter"], CnnAttentionNetwork(len(settings["input_mean"]), 3.0).eval()

    def new_filter():
        kalman = KalmanFilter(dim_x=4, dim_z=2)
        kalman.H, kalman.last_s = np.eye(2, 4), None
        return kalman

    def follow(kalman, time_s, pair):
        dt, kalman.last_s = time_s - (kalman.last_s or time_s), time_s
        kalman.F[0, 2] = kalman.F[1, 3] = dt
        kalman.predict()
        kalman.update(pair)

    def new_pair():
        return (
            collections.deque(maxlen=lengths["median_count"]),
            collections.deque(maxlen=lengths["average_count"]),
            new_filter(),
        )

    tags = collections.defaultdict(lambda: [new_pair() for _ in site.anchors])
    trackers, tails = collections.defaultdict(new_filter), collections.defaultdict(bytes)
    for chunks in windows(site):
        heard_s = {}
        for time_s, anchor, data in chunks:
            *lines, tails[anchor] = (tails[anchor] + data).split(b"\n")
            for fields in (line[6:].decode().split(",") for line in lines if line.startswith(b"+UUDF:")):
                rssi_dbm, distances_m, angles = tags[fields[0]][anchor]
                rssi_dbm.append(int(fields[1]))
                distances_m.append(10 ** ((-59 - np.median(rssi_dbm)) / 22))
                follow(angles, time_s, [int(fields[2]), int(fields[3])])
                heard_s[fields[0]] = time_s
        for tag, time_s in heard_s.items():
            values = [[np.mean(near_m or [0]), np.sin(np.radians(k.x[0, 0])), k.x[1, 0]] for _, near_m, k in tags[tag]]
            inputs = (np.ravel(values) - settings["input_mean"]) / settings["input_scale"]
            with torch.inference_mode():
                follow(trackers[tag], time_s, network(torch.tensor(inputs, dtype=torch.float32)[None])[0].numpy())
            state = dict(zip(("x_m", "y_m", "vx_m_s", "vy_m_s"), trackers[tag].x.ravel().round(3).tolist()))
            publish(
                f"blepos/{site.name}/tags/{tag}/position",
                json.dumps({"site": site.name, "tag": tag, "time_s": time_s, **state}),
            )


if __name__ == "__main__":
    program, site_path, argument = sys.argv[1:]
    loaded = load_site(Path(site_path))
    connection = Connection(loaded.mqtt)
    connection.start()
    connection.wait_until_up(10)
    {"floor": floor, "ordinary": ordinary}[program](loaded, connection.client.publish, argument)
