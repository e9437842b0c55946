"""What the map has heard of the daemon, for Prometheus. docs/metrics.md lists it."""

import collections
from typing import Any, Dict, Iterator, Sequence

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from blepos_edge.data.health import WORKING, Health
from blepos_edge.map.checks import MALFORMED, number, text
from blepos_edge.map.watcher import Watcher

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def render(watcher: Watcher) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Collector(watcher))
    return generate_latest(registry)


class _Collector:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._site = watcher.site

    def collect(self) -> Iterator[Any]:
        """What is not current is left out, and not repeated."""
        feed, keeper = self._watcher.feed, self._watcher.keeper
        is_up = not feed.trouble
        yield self._one("broker_up", "Whether the map is connected to the broker.", feed.connection.up)
        yield self._one("daemon_up", "Whether the daemon is alive.", is_up)
        yield self._one("faults", "The faults that the map shows.", len(self._watcher.faults()))
        yield self._one("map_dropped_messages_total", "Messages that the map could not use.", feed.dropped_count)
        if keeper:
            yield self._one("history_writing", "Whether the last write of the history worked.", not keeper.problem)
            yield self._one("history_size_bytes", "What the history's file holds.", keeper.size_bytes)
            yield self._one("history_dropped_rows_total", "Rows that could not be written.", keeper.dropped_count)
            cut_s = 3600 * keeper.early_hour_count
            yield self._one("history_cut_seconds_total", "The time that was deleted for lack of room.", cut_s)
        if is_up:
            yield from self._of_tags()
        try:
            yield from list(self._of_health(feed.health.health)) if is_up and feed.health else ()
        except MALFORMED:
            feed.dropped_count += 1

    def _of_tags(self) -> Iterator[Any]:
        """Only tags that are listed by their own ids get series, since a pattern can match ever new ones."""
        tags = self._watcher.feed.tags()
        counts = collections.Counter(tag.place.zone for _, tag in tags if tag.present and tag.place)
        in_zones = {(zone.name,): counts[zone.name] for zone in self._site.zones}
        yield self._family("zone_tags", "The tags whose smallest zone this is.", ["zone"], in_zones)
        names = {tag.name or tag.id for tag in self._site.tags.by_id.values()}
        present = {(name,): tag.present for name, tag in tags if name in names and tag.present is not None}
        yield self._family("tag_present", "Whether a listed tag is present, while that is known.", ["tag"], present)

    def _of_health(self, health: Health) -> Iterator[Any]:
        pipeline = health.pipeline
        about = {(text(health.version), text(pipeline.method), text(pipeline.backend)): 1}
        yield self._family("daemon_info", "What runs.", ["version", "method", "backend"], about)
        yield self._one("uptime_seconds", "Since the daemon started.", health.uptime_s)
        yield self._one("tags_present", "The tags that are present.", pipeline.tags_present)
        yield self._one("positions_total", "Positions since the start.", health.positions)
        yield self._one("reload_failed", "Whether the last reload changed nothing.", bool(health.reload_problem))
        yield self._one("model_failed", "Whether a model that was asked for is not in use.", bool(pipeline.model_error))
        for statistic in ("mean", "max"):
            latency_s = health.timing.latency_ms[statistic] / 1000
            yield self._one(f"latency_{statistic}_seconds", "From a report to its position, lately.", latency_s)
        drops = {(kind,): count for kind, count in health.drops._asdict().items() if count is not None}
        yield self._family("drops_total", "What was dropped, by the names of health.", ["kind"], drops)
        aside = {(text(anchor.id),): bool(anchor.problem) for anchor in pipeline.anchors}
        yield self._family("anchor_set_aside", "Whether an anchor is set aside.", ["anchor"], aside)

        receivers = {(text(each.anchor or each.tag), text(each.port)): each for each in health.receivers}
        for name, description, value_of in (
            ("up", "Whether a receiver works.", lambda each: each.state in WORKING),
            ("reports_total", "A receiver's reports, of strangers too.", lambda each: each.reports),
            ("lag_seconds", "How late its reports are, while its link lags.", lambda each: each.lag_s or 0),
            ("link_ratio", "How full its serial link is.", lambda each: each.link_share),
        ):
            values = {labels: value_of(each) for labels, each in receivers.items()}
            yield self._family(f"receiver_{name}", description, ["anchor", "port"], values)

    def _one(self, name: str, description: str, value: Any) -> Any:
        return self._family(name, description, [], {(): value})

    def _family(self, name: str, description: str, labels: Sequence[str], values: Dict[Any, Any]) -> Any:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"blepos_{name}", description, labels=["site", *labels])
        for own_labels, value in values.items():
            family.add_metric([self._site.name, *map(str, own_labels)], number(value))
        return family
