"""The three references that the daemon's cost is measured against. Each reads u-blox ports in bulk.

usage: rivals.py one-write SITE MESSAGES_A_WINDOW
       rivals.py paho SITE MESSAGES_A_WINDOW
       rivals.py numpy SITE MODEL
"""

import collections
import functools
import json
import os
import re
import sys
import threading
import time
from pathlib import Path

import numpy as np
import serial

from blepos_edge.broker.bursts import BurstConnection
from blepos_edge.broker.connection import Connection
from blepos_edge.config.load import load_site

MAX_TAGS = 2048
READ_PAUSE_S = 0.006  # as the daemon's
REPORT = re.compile(rb"\+UUDF:(\w+),(-?\d+),(-?\d+),(-?\d+),")


def windows(site):
    """Each window's chunks of bytes, with their arrival times and anchors. A thread empties the ports meanwhile."""
    ports = [serial.Serial(receiver.port, timeout=0) for receiver in site.receivers]
    waiting = collections.deque()

    def keep_reading():
        while True:
            for anchor, port in enumerate(ports):
                for data in iter(functools.partial(os.read, port.fileno(), 1 << 16), b""):
                    waiting.append((time.time(), anchor, data))
            time.sleep(READ_PAUSE_S)

    sys.setswitchinterval(0.001)
    threading.Thread(target=keep_reading, daemon=True).start()
    close_s = time.monotonic()
    while True:
        now_s = time.monotonic()
        close_s = max(close_s + site.positioning.window_s, now_s)
        time.sleep(close_s - now_s)
        yield [waiting.popleft() for _ in range(len(waiting))]


def connected(kind, site):
    connection = kind(site.mqtt)
    connection.start()
    connection.wait_until_up(10)
    return connection


def ready_made(site, message_count):
    """Topics, and payloads of a position's size."""
    topics = [f"blepos/{site.name}/tags/{number:012d}/position" for number in range(int(message_count))]
    return topics, ["0" * 230] * len(topics)


def read_and_write_once(site, message_count):
    """Only reads the bytes, and publishes ready-made messages with one write a window."""
    connection, messages = connected(BurstConnection, site), ready_made(site, message_count)
    for chunks in windows(site):
        if chunks:
            connection.publish_all(*messages)


def read_and_use_paho(site, message_count):
    """The same, with paho's `publish` for each message."""
    client, messages = connected(Connection, site).client, ready_made(site, message_count)
    for chunks in windows(site):
        for topic, payload in zip(*messages) if chunks else ():
            client.publish(topic, payload)


class Kalman:
    """Many filters of constant velocity, each with two axes that share a covariance."""

    def __init__(self, count):
        self.place, self.velocity = np.zeros((2, count, 2))
        self.pp, self.pv, self.vv = np.full(count, 1e4), np.zeros(count), np.ones(count)
        self.last_s = np.full(count, time.time())

    def follow(self, rows, time_s, measured):
        dt, self.last_s[rows] = time_s - self.last_s[rows], time_s
        pp = self.pp[rows] + dt * (2 * self.pv[rows] + dt * self.vv[rows]) + dt**3 / 3
        pv = self.pv[rows] + dt * self.vv[rows] + dt**2 / 2
        place_gain, velocity_gain = pp / (pp + 1), pv / (pp + 1)
        predicted = self.place[rows] + dt[:, None] * self.velocity[rows]
        self.place[rows] = predicted + place_gain[:, None] * (measured - predicted)
        self.velocity[rows] += velocity_gain[:, None] * (measured - predicted)
        self.pp[rows], self.pv[rows] = (1 - place_gain) * pp, (1 - place_gain) * pv
        self.vv[rows] += dt - velocity_gain * pv


def locate_with_numpy(site, model_path):
    """`cnn-attention` as a competent programmer would write it: NumPy over all tags, one PyTorch batch, and paho.

    It has the model's filter settings and architecture. The weights are untrained, which costs the same. It has no
    radius, zones, presence, anchor health or check by geometry, and keeps one report a window of each tag and anchor.
    """
    import torch

    from blepos_edge.inference.model import load_model
    from blepos_edge.training.cnn_attention import CnnAttentionNetwork

    torch.set_num_threads(1)
    settings = load_model(Path(model_path)).card.settings
    network = CnnAttentionNetwork(len(settings["input_mean"]), 3.0).eval()
    client, anchor_count = connected(Connection, site).client, len(site.anchors)
    link_count = MAX_TAGS * anchor_count
    rssi_dbm = np.full((link_count, settings["distance_filter"]["median_count"]), -70.0)
    distances_m = np.ones((link_count, settings["distance_filter"]["average_count"]))
    pushed, angles, tracker = np.zeros(link_count, int), Kalman(link_count), Kalman(MAX_TAGS)
    slot_of, tails = {}, [b""] * anchor_count
    for chunks in windows(site):
        found, anchors = [], []
        for _, anchor, data in chunks:
            lines, _, tails[anchor] = (tails[anchor] + data).rpartition(b"\n")
            found += REPORT.findall(lines)
            anchors += [anchor] * (len(found) - len(anchors))
        if not found:
            continue
        time_s = chunks[-1][0]
        ids, *columns = zip(*found)
        values = np.array([list(map(int, column)) for column in columns]).T
        slots = np.array([slot_of.setdefault(tag, len(slot_of)) for tag in ids])
        links = slots * anchor_count + anchors
        rssi_dbm[links, pushed[links] % rssi_dbm.shape[1]] = values[:, 0]
        distance_m = 10 ** ((-59 - np.median(rssi_dbm[links], axis=1)) / 22)
        distances_m[links, pushed[links] % distances_m.shape[1]] = distance_m
        pushed[links] += 1
        angles.follow(links, time_s, values[:, 1:])

        heard = np.unique(slots)
        own = heard[:, None] * anchor_count + np.arange(anchor_count)
        features = [distances_m[own].mean(axis=2), np.sin(np.radians(angles.place[own, 0])), angles.place[own, 1]]
        inputs = (np.stack(features, axis=2).reshape(len(heard), -1) - settings["input_mean"]) / settings["input_scale"]
        with torch.inference_mode():
            tracker.follow(heard, time_s, network(torch.tensor(inputs, dtype=torch.float32)).numpy()[:, :2])
        names = [tag.decode() for tag in slot_of]
        tracks = np.hstack([tracker.place[heard], tracker.velocity[heard]]).round(3).tolist()
        for slot, (x_m, y_m, vx_m_s, vy_m_s) in zip(heard.tolist(), tracks):
            keys = {"tag": names[slot], "time_s": time_s, "x_m": x_m, "y_m": y_m, "vx_m_s": vx_m_s, "vy_m_s": vy_m_s}
            client.publish(f"blepos/{site.name}/tags/{names[slot]}/position", json.dumps(keys))


PROGRAMS = {"one-write": read_and_write_once, "paho": read_and_use_paho, "numpy": locate_with_numpy}

if __name__ == "__main__":
    program, site_path, argument = sys.argv[1:]
    PROGRAMS[program](load_site(Path(site_path)), argument)
