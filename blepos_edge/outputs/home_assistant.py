"""Home Assistant's MQTT discovery: a device for each tag, and one for the daemon.

Every change becomes a row in its database, so its entities read slow topics of their own.
"""

import json
import math
import random
from typing import Any, Dict, Mapping, NamedTuple, Optional, Tuple

from paho.mqtt.client import MQTTMessage

from blepos_edge import __version__
from blepos_edge.broker.publisher import Publisher
from blepos_edge.data.health import Health
from blepos_edge.data.positions import Changes, State
from blepos_edge.outputs.messages import state_keys
from blepos_edge.outputs.output import Output
from blepos_edge.site import Site, values

SEEN_EVERY_S = 300.0  # how often the last-seen time of a tag that lies still is brought up to date
BIRTH_DELAY_S = (1.0, 3.0)  # it asks for a random wait, so that not every device answers at once


def _template(expression: str) -> str:
    """A topic that is being cleared has no JSON, which must not show up as an error in Home Assistant's log."""
    return "{%% if value_json is defined %%}{{ %s }}{%% endif %%}" % expression


def _sensor(name: str, key: str, **more: Any) -> Dict[str, Any]:
    return {"platform": "sensor", "name": name, "value_template": _template(f"value_json.{key}"), **more}


_COORDINATE = {
    "device_class": "distance",
    "unit_of_measurement": "m",
    "suggested_display_precision": 1,
    "enabled_by_default": False,
}
_DIAGNOSTIC = {"entity_category": "diagnostic"}
TAG_COMPONENTS = {
    "tracker": {
        "platform": "device_tracker",
        "name": None,
        "source_type": "bluetooth_le",
        "value_template": _template("'home' if value_json.present else 'not_home'"),
        "json_attributes_template": (
            "{{ {'in_zones': ['zone.home'] if value_json is defined and value_json.present else []} | tojson }}"
        ),
    },
    "zone": _sensor("Zone", "zone", icon="mdi:floor-plan"),
    "last_zone": _sensor("Last zone", "last_zone", icon="mdi:map-marker-question"),
    "last_seen": {
        "platform": "sensor",
        "name": "Last seen",
        "device_class": "timestamp",
        "value_template": _template("value_json.seen_s | timestamp_utc if value_json.seen_s else none"),
    },
    "x": _sensor("X", "x_m", **_COORDINATE),
    "y": _sensor("Y", "y_m", **_COORDINATE),
}
REMEMBERED = ("last_zone", "last_seen")  # these hold while there is no telling whether the tag is present
FLOOR_COMPONENTS = {"floor": _sensor("Floor", "floor", icon="mdi:stairs")}  # for a tag of a site with floors
DAEMON_COMPONENTS = {
    "problem": {
        "platform": "binary_sensor",
        "name": "Problem",
        "device_class": "problem",
        "value_template": "{{ 'ON' if value_json.problems else 'OFF' }}",
        "json_attributes_template": "{{ {'problems': value_json.problems} | tojson }}",
        **_DIAGNOSTIC,
    },
    "receivers": _sensor("Receivers working", "receivers_working", **_DIAGNOSTIC),
    "tags": _sensor("Tags present", "tags_present"),
    "method": _sensor("Method", "method", **_DIAGNOSTIC),
}


class Settings(NamedTuple):
    """The keys of [home_assistant], with their defaults."""

    discovery_prefix: str = "homeassistant"
    every_s: float = 10.0


def _tag_components(site: Site) -> Dict[str, Any]:
    return {**TAG_COMPONENTS, **(FLOOR_COMPONENTS if site.floor_names else {})}


class HomeAssistantOutput(Output):
    table = "home_assistant"
    keys = {"discovery_prefix": values.topic, "every_s": values.number(1, 86_400)}

    def __init__(self, site: Site, settings: Mapping[str, Any], publisher: Publisher) -> None:
        self._settings = Settings(**settings)
        self._publisher = publisher
        self._topics = publisher.topics
        self._daemon_id = f"blepos_{site.name}"
        self._tag_components = _tag_components(site)
        self._labels = site.tags.labels
        self._epoch_s = 0.0
        self._states: Dict[str, State] = {}
        self._places: Dict[str, Tuple[float, Optional[float], Optional[float]]] = {}  # when it was published, x and y
        self._daemon_summary = ""
        self._born, self._resend_s = False, math.inf
        publisher.connection.subscribe(f"{self._settings.discovery_prefix}/status", self._note_birth)
        publisher.connection.subscribe(self._config_topic("+"), self._note_config)
        device = {"name": f"blepos {site.name}", "model": "blepos-edge", "sw_version": __version__}
        self._announce(self._daemon_id, device, self._topics.daemon_summary, DAEMON_COMPONENTS)

    def publish(self, changes: Changes, epoch_s: float) -> None:
        """A change of state goes out at once, and a new place at most every `every_s`."""
        now_s, positions, states, _ = changes
        self._epoch_s = epoch_s
        for tag, state in states.items():
            self._change(tag, state)
        for row, tag in enumerate(positions.tag):
            told_s, *told_m = self._places[tag]
            if now_s - told_s >= self._settings.every_s:
                x_m, y_m = positions.place_m[row].round(1).tolist()
                self._places[tag] = (now_s, x_m, y_m)
                self._note_place(tag, float(positions.time_s[row]), moved=told_m != [x_m, y_m])
        if self._born and self._resend_s == math.inf:
            self._resend_s = now_s + random.uniform(*BIRTH_DELAY_S)
        if now_s >= self._resend_s:
            self._born, self._resend_s = False, math.inf
            self._publisher.resend()

    def publish_health(self, health: Health) -> None:
        summary = {
            "receivers_working": health.working_count,
            "tags_present": health.pipeline.tags_present,
            "method": health.pipeline.method,
            "problems": health.problems,
        }
        payload = json.dumps(summary)
        if payload != self._daemon_summary:
            self._daemon_summary = payload
            self._publisher.retain(self._topics.daemon_summary, payload)

    def follow(self, site: Site) -> None:
        labels, components = self._labels, self._tag_components
        self._labels = site.tags.labels
        self._tag_components = _tag_components(site)
        for tag in self._states:
            if labels.get(tag) != self._labels.get(tag) or components.keys() != self._tag_components.keys():
                self._announce_tag(tag)

    def withdraw(self) -> None:
        for tag in list(self._states):
            self._change(tag, None)
        for topic in (self._config_topic(self._daemon_id), self._topics.daemon_summary):
            self._publisher.retain(topic, None)
        for handler in (self._note_birth, self._note_config):
            self._publisher.connection.drop(handler)

    @classmethod
    def topic_groups(cls, site: Site, settings: Mapping[str, Any]) -> Dict[str, str]:
        devices = f"{Settings(**settings).discovery_prefix}/device"
        return {f"{devices}/#": f"{devices}/blepos_{site.name}/trial"}

    def _device_id(self, tag: str) -> str:
        """With two underscores, so that site "a" with tag "b" is not taken for the daemon of site "a_b"."""
        return f"{self._daemon_id}__{tag}"

    def _announce_tag(self, tag: str) -> None:
        topic = self._topics.summary(tag)
        known = {"topic": topic, "value_template": _template("'offline' if value_json.present is none else 'online'")}
        device = {"name": self._labels.get(tag, tag), "via_device": self._daemon_id}
        self._announce(self._device_id(tag), device, topic, self._tag_components, known)

    def _change(self, tag: str, state: Optional[State]) -> None:
        if state is None:
            self._states.pop(tag, None)
            self._places.pop(tag, None)
            for topic in (self._config_topic(self._device_id(tag)), self._topics.summary(tag)):
                self._publisher.retain(topic, None)
            return
        if tag not in self._states:
            self._announce_tag(tag)
        self._states[tag] = state
        self._places[tag] = (-math.inf, None, None)  # the position that came with a change fills it in at once
        self._summarise(tag)

    def _note_place(self, tag: str, seen_s: float, moved: bool) -> None:
        state = self._states[tag]
        if state.sighting and (moved or seen_s - state.sighting.seen_s > SEEN_EVERY_S):
            self._states[tag] = state._replace(sighting=state.sighting._replace(seen_s=seen_s))
            self._summarise(tag)

    def _summarise(self, tag: str) -> None:
        _, x_m, y_m = self._places[tag]
        keys = state_keys(self._states[tag], self._epoch_s)
        summary = {key: keys[key] for key in ("present", "zone", "floor", "last_zone", "seen_s")}
        self._publisher.retain(self._topics.summary(tag), json.dumps({**summary, "x_m": x_m, "y_m": y_m}))

    def _announce(
        self, device_id: str, device: dict, state_topic: str, components: Dict[str, Any], *conditions: dict
    ) -> None:
        entities = {key: {**entity, "unique_id": f"{device_id}_{key}"} for key, entity in components.items()}
        for entity in entities.values():
            if "json_attributes_template" in entity:
                entity["json_attributes_topic"] = state_topic
        alive = {
            "topic": self._topics.alive,
            "value_template": _template("'online' if value_json.alive else 'offline'"),
        }
        for key in set(REMEMBERED).intersection(entities):
            entities[key]["availability"] = [{"topic": self._topics.status}, alive]
        config = {
            "device": {"identifiers": [device_id], **device},
            "origin": {"name": "blepos-edge", "sw_version": __version__},
            "availability": [{"topic": self._topics.status}, alive, *conditions],
            "availability_mode": "all",
            "state_topic": state_topic,
            "components": entities,
        }
        self._publisher.retain(self._config_topic(device_id), json.dumps(config))

    def _config_topic(self, device_id: str) -> str:
        return f"{self._settings.discovery_prefix}/device/{device_id}/config"

    def _note_birth(self, message: MQTTMessage) -> None:
        self._born |= message.payload == b"online" and not message.retain

    def _note_config(self, message: MQTTMessage) -> None:
        """Only a device that this daemon announced may be cleared."""
        if message.topic.startswith(self._config_topic(self._daemon_id)[: -len("/config")]):
            if json.dumps(self._topics.status).encode() in message.payload:
                self._publisher.note_retained(message)


OUTPUT = HomeAssistantOutput
