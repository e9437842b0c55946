"""Check that `run` could start with a site file and its model. It opens no port and does not contact the broker.

It compiles the kernels and builds the engines that are missing, so that the next start is quick.

example: blepos check site.toml
"""

import argparse
import contextlib

from blepos_edge.broker.connection import Connection
from blepos_edge.cli import options
from blepos_edge.daemon.loop import describe_method
from blepos_edge.inference.model import load_model
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.sources.serial.link import Link


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    options.add_model(parser)


def main(args: argparse.Namespace) -> None:
    site = options.site(args)
    Connection(site.mqtt)  # reads the password and the certificates
    for receiver in site.receivers:
        Link(receiver, site)  # compiles its decoder
    model_path = options.model_path(args, site)
    model = load_model(model_path) if model_path else None
    with contextlib.closing(Pipeline(site, model)) as pipeline:
        pipeline.warm_up()
        serving = describe_method(pipeline)
    print(f"{site.path} loads: method {serving['method']}, on {serving['backend']} ({serving['backend_reason']}).")
    if not site.receivers or not site.tags:
        print("It serves for recordings. To run, it needs a [[receiver]] and a [[tag]].")
