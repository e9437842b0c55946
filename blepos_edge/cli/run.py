"""Read the site's receivers and publish positions over MQTT, until stopped. SIGHUP takes up a changed site file.

example: blepos run site.toml --model lab.onnx
"""

import argparse
import faulthandler
import logging
import os
import signal
from typing import Callable

from blepos_edge.base.locks import holding
from blepos_edge.cli import options
from blepos_edge.config.load import need_receivers_and_tags
from blepos_edge.daemon.log import BackgroundLog
from blepos_edge.daemon.loop import Daemon
from blepos_edge.daemon.reloading import Reloader


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    options.add_model(parser)


def _on_stop(handler: Callable[..., None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handler)


def main(args: argparse.Namespace) -> None:
    reloader = Reloader(args.model)
    signal.signal(signal.SIGHUP, reloader.request)
    site = options.site(args)
    need_receivers_and_tags(site)
    faulthandler.enable()  # the watchdog's SIGABRT then shows where each thread was stuck
    log_handler = BackgroundLog()
    logging.getLogger().handlers = [log_handler]
    with holding(args.site, "another `blepos run` has it. Stop that first: sudo systemctl stop blepos-edge"):
        # While it starts there is nothing to tidy up, and an exception raised inside numba's compiler can be lost.
        _on_stop(lambda *_: os._exit(0))
        daemon = Daemon(site, site.model_path(args.model), log_handler, reloader)
        _on_stop(daemon.stop)
        daemon.run()
