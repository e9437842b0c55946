"""Print the positions that `run` would have published for a recording, one JSON object a line, in its time.

example: blepos replay site.toml walk.csv > positions.jsonl
         blepos replay site.toml walk.csv --events
"""

import argparse
import contextlib
import logging
import sys
from pathlib import Path

from blepos_edge.cli import options
from blepos_edge.outputs.messages import event_payload, position_payloads
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.positioning.replay import replay
from blepos_edge.sources.gate import Gate
from blepos_edge.survey.load import account_for, stream_reports

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_site(parser)
    parser.add_argument("recording", type=Path, metavar="RECORDING", help="a .csv or .csv.gz file of reports")
    options.add_model(parser)
    parser.add_argument("--events", action="store_true", help="print the tags' entering and leaving of zones instead")


def main(args: argparse.Namespace) -> None:
    site = options.site(args)
    model = options.model(args, site)
    parts = stream_reports(site, args.recording)
    gate = Gate(site)
    any_kept = False
    with contextlib.closing(Pipeline(site, model)) as pipeline:
        for changes in replay(pipeline, gate.passed(parts)):
            if args.events:
                payloads = [event_payload(site, event) for event in changes.events]
            else:
                payloads = position_payloads(site, changes.positions)
            sys.stdout.write("\n".join([*payloads, ""]))
            any_kept |= bool(changes.positions.tag)
    account_for(gate, args.recording, any_kept)
    if pipeline.drops.reports_without_slot:
        log.warning(
            "%s: dropped %d reports of tags beyond the limit. List the tags that matter.",
            args.recording,
            pipeline.drops.reports_without_slot,
        )
