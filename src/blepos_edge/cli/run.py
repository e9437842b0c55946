"""Read the site's receivers and publish positions over MQTT, until stopped.

example: blepos run site.toml --model lab.onnx
"""

import argparse
import faulthandler
import logging
import signal

from blepos_edge.cli import options
from blepos_edge.daemon import Daemon
from blepos_edge.service import BackgroundLog
from blepos_edge.site import load_site


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    options.add_model(parser)


def main(args: argparse.Namespace) -> None:
    site = load_site(args.site)
    options.need_receivers_and_tags(site)
    faulthandler.enable()  # the watchdog's SIGABRT then shows where each thread was stuck
    log_handler = BackgroundLog()
    logging.getLogger().handlers = [log_handler]
    daemon = Daemon(site, options.model_path(args, site), log_handler)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, daemon.stop)
    daemon.run()
