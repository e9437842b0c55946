"""Positions, states, events and health on the site's own topics."""

from typing import Any, Dict, Mapping

from blepos_edge.broker.publisher import Publisher
from blepos_edge.broker.topics import Topics
from blepos_edge.data.health import Health
from blepos_edge.data.positions import Changes
from blepos_edge.outputs.messages import event_payload, position_payloads, state_payload
from blepos_edge.outputs.output import Output
from blepos_edge.site import Site


class MqttOutput(Output):
    def __init__(self, site: Site, settings: Mapping[str, Any], publisher: Publisher) -> None:
        self._publisher = publisher
        self._topics = publisher.topics
        self.follow(site)

    def follow(self, site: Site) -> None:
        self._site = site
        self._labels = site.tags.labels

    def publish(self, changes: Changes, epoch_s: float) -> None:
        positions = changes.positions
        if positions.tag:
            topics = list(map(self._topics.position, positions.tag))
            self._publisher.send(topics, position_payloads(self._site, positions, epoch_s))
        for tag, state in changes.states.items():
            payload = (
                None if state is None else state_payload(tag, self._labels.get(tag), state, changes.time_s, epoch_s)
            )
            self._publisher.retain(self._topics.state(tag), payload)
        for event in changes.events:
            self._publisher.events.add(event_payload(self._site, event, epoch_s))

    def publish_health(self, health: Health) -> None:
        self._publisher.send([self._topics.health], [health.to_json()])

    @classmethod
    def topic_groups(cls, site: Site, settings: Mapping[str, Any]) -> Dict[str, str]:
        root = Topics(site).root
        return {f"{root}/#": f"{root}/trial", f"{root}/tags/#": f"{root}/tags/doctor/trial"}


OUTPUT = MqttOutput
