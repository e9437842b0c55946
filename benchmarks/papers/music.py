#!/usr/bin/env python3
"""Angles from real IQ packets, and the CNN-attention paper's baseline on them: MUSIC with triangulation.

The packets are sent to the `silabs` decoder as BGAPI frames. It is compared with a plain, vectorised NumPy MUSIC on a
1-degree grid, and with the angles that the vendor's library gave for the same packets.

example: benchmarks/papers/music.py
"""

import argparse
import csv
import gzip
import timeit
from pathlib import Path
from typing import Dict, List

from common import Row, write_tables  # isort: skip

import numpy as np
from baselines import triangulate
from harness import SITES, run_main

from blepos_edge.base.errors import UserError
from blepos_edge.config.load import load_site
from blepos_edge.data.reports import AZIMUTH
from blepos_edge.radio import model as radio
from blepos_edge.site import Receiver, Site, TagList
from blepos_edge.sources.protocols import music
from blepos_edge.sources.protocols.silabs import Settings, SilabsDecoder

RECEIVER = Receiver("", "silabs")
PACKETS_A_WINDOW = 6  # what 115200 baud carries in 100 ms


class NumpyMusic:
    """The textbook form, with the steering vectors of every channel made beforehand."""

    def __init__(self, channels: np.ndarray) -> None:
        self._directions_deg = np.mgrid[-180:180, 0:91].reshape(2, -1).T
        azimuth, elevation = np.radians(self._directions_deg).T
        row, column = np.divmod(np.arange(16), 4)
        path = np.cos(elevation) * (np.outer(row, np.sin(azimuth)) - np.outer(column, np.cos(azimuth)))
        steps = {
            int(channel): music.phase_per_patch_rad(channel, Settings().spacing_mm) for channel in np.unique(channels)
        }
        self._steering = {channel: np.exp(1j * step * path).astype(np.complex64) for channel, step in steps.items()}

    def estimate(self, iq: np.ndarray, channels: np.ndarray) -> np.ndarray:
        z = iq[:, 0::2] + 1j * iq[:, 1::2]
        rate = np.angle((z[:, 1:8] * z[:, :7].conj()).sum(axis=1))
        rate += np.angle((z[:, 40:] * z[:, 7:49].conj()).sum(axis=1) * np.exp(-66j * rate)) / 66
        snapshots = (z * np.exp(-1j * np.outer(rate, music.SAMPLE_TIMES_US)))[:, music.ARRAYS[Settings().board].samples]
        noise_spaces = np.linalg.eigh(snapshots.transpose(0, 2, 1) @ snapshots.conj())[1][..., :-1].astype(np.complex64)
        nulls = (
            (abs(space.conj().T @ self._steering[channel]) ** 2).sum(axis=0)
            for space, channel in zip(noise_spaces, channels)
        )
        return self._directions_deg[[null.argmin() for null in nulls]].astype(float)


def through_the_decoder(frames: List[bytes]) -> np.ndarray:
    decoder = SilabsDecoder(RECEIVER, TagList([]))
    pieces = (b"".join(frames[at : at + PACKETS_A_WINDOW]) for at in range(0, len(frames), PACKETS_A_WINDOW))
    return np.concatenate([decoder.feed(piece, 0.0).measured[:, AZIMUTH:] for piece in pieces])


def triangulation_error_m(site: Site, anchor: np.ndarray, truth_m: np.ndarray, angles_deg: np.ndarray) -> float:
    """One fix from each anchor's n-th packet at a spot, wherever three anchors or more have one."""
    fixes: Dict[tuple, np.ndarray] = {}
    counts: Dict[tuple, int] = {}
    for index, (x_m, y_m), pair_deg in zip(anchor.tolist(), truth_m.tolist(), angles_deg):
        turn = counts[x_m, y_m, index] = counts.get((x_m, y_m, index), 0) + 1
        fixes.setdefault((x_m, y_m, turn), np.full((len(site.anchors), 2), np.nan))[index] = pair_deg
    fixes = {key: seen for key, seen in fixes.items() if (~np.isnan(seen[:, 0])).sum() >= 3}
    return float(
        np.linalg.norm(triangulate(site, np.array(list(fixes.values()))) - np.array(list(fixes))[:, :2], axis=1).mean()
    )


def measure(folder: Path) -> List[Row]:
    site = load_site(folder / "site.toml")
    with gzip.open(str(folder / "iq-packets.csv.gz"), "rt") as file:
        packets = [packet for packet in csv.DictReader(file) if packet["x_m"]]
    iq = np.array([packet["samples"].split() for packet in packets]).astype(np.int8)
    channels, anchor = np.array(
        [[int(packet["channel"]), site.anchor_ids.index(packet["anchor"])] for packet in packets]
    ).T
    truth_m, vendor_deg = (
        np.array([[float(packet[key]) for key in keys] for packet in packets])
        for keys in (("x_m", "y_m"), ("vendor_azimuth_deg", "vendor_elevation_deg"))
    )
    true_deg = radio.expected(site.anchors, truth_m, site.tag_height_m)[np.arange(len(packets)), anchor, AZIMUTH:]
    head, tail = bytes.fromhex("A0B64503 0000 554433221100 0001"), bytes.fromhex("C4 000001 0000 A4")
    frames = [head + bytes([channel]) + tail + samples.tobytes() for channel, samples in zip(channels.tolist(), iq)]

    plain = NumpyMusic(channels)
    ways = {
        "blepos, from the frames": lambda: through_the_decoder(frames),
        "plain NumPy MUSIC": lambda: plain.estimate(iq, channels),
    }
    found_deg = {**{name: way() for name, way in ways.items()}, "the vendor's library": vendor_deg}
    kept, rows = ~np.isnan(found_deg["blepos, from the frames"][:, 0]), []
    for name, angles_deg in found_deg.items():
        azimuth_deg, elevation_deg = np.median(abs(radio.wrap_deg(angles_deg - true_deg))[kept], axis=0).tolist()
        row = {"table": "music", "angles by": name, "kept %": 100 * float(np.mean(~np.isnan(angles_deg[:, 0])))}
        row.update(
            {
                "azimuth deg": azimuth_deg,
                "elevation deg": elevation_deg,
                "triangulated m": triangulation_error_m(site, anchor, truth_m, angles_deg),
            }
        )
        if name in ways:
            row["us a packet"] = round(1e6 * timeit.timeit(ways[name], number=1) / len(packets), 1)
        rows.append(row)
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("results/music"), metavar="DIR", help="(default: %(default)s)")
    args = parser.parse_args()
    if not (SITES / "ceiling").is_dir():
        raise UserError(f"the public recordings are not in {SITES}. Set BLEPOS_SITES.")
    write_tables(
        args.out,
        {"music": "Median angle errors on the packets that blepos keeps, and the mean error of a fix"},
        measure(SITES / "ceiling"),
    )
    return 0


if __name__ == "__main__":
    run_main(main)
