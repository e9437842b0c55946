"""Check that `run` could start with a site file and its model. It opens no port and does not contact the broker.

It compiles the kernels and builds the engines that are missing, so that the next start is quick.

example: blepos check site.toml
"""

import argparse
import contextlib

from blepos_edge.base.errors import UserError
from blepos_edge.broker.connection import Connection
from blepos_edge.cli import options
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.sources.hub import Hub
from blepos_edge.web.drawing import read_plans


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    options.add_model(parser)


def main(args: argparse.Namespace) -> None:
    site = options.site(args)
    Connection(site.mqtt)  # reads the password and the certificates
    Hub(site)  # compiles the decoders
    model = options.model(args, site)
    with contextlib.closing(Pipeline(site, model)) as pipeline:
        pipeline.warm_up()
        serving = pipeline.health()
    print(f"{site.path} loads: method {serving.method}, on {serving.backend} ({serving.backend_reason}).")
    if not site.receivers or not site.tags:
        print("It serves for recordings. To run, it needs a [[receiver]] and a [[tag]].")
    try:
        read_plans(site)
    except UserError as error:
        print(f"The map would not start, though: {error}")
