"""Whether the broker passes our messages on. MQTT 3.1.1 has no way to refuse one: an access list drops it silently."""

from typing import Dict, List, Sequence

from paho.mqtt.client import MQTTMessage

from blepos_edge.broker.connection import Connection

PATIENCE_S = 2.0  # for a broker that answers a later request before it delivers an earlier message


def describe_refusal(topics: List[str]) -> str:
    return (
        f"messages on {', '.join(topics)} do not come back from it, so its access list most likely drops them. "
        "Let this user write and read those topics"
    )


class Echoes:
    """Subscribes to one topic of each kind that is published, and waits for each message on those to come back."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._topic_of_kind: Dict[str, str] = {}
        self._awaited_s: Dict[str, float] = {}  # by topic: when its oldest unanswered message was sent

    def expect(self, topics: Sequence[str], now_s: float) -> None:
        """Call it just before publishing on topics of one kind, which is their last level."""
        kind = topics[0].rpartition("/")[2]
        if kind not in self._topic_of_kind:
            self._topic_of_kind[kind] = topics[0]
            self._connection.subscribe(topics[0], self._note)
        if self._topic_of_kind[kind] in topics:
            self._awaited_s.setdefault(self._topic_of_kind[kind], now_s)

    def missing(self, confirmed_s: float) -> List[str]:
        """The topics whose messages are lost, given that the broker has handled all that was sent by `confirmed_s`."""
        return sorted(topic for topic, sent_s in self._awaited_s.copy().items() if sent_s + PATIENCE_S < confirmed_s)

    def forget(self) -> None:
        """Stop waiting for the messages under way, as after a lost connection."""
        self._awaited_s.clear()

    def _note(self, message: MQTTMessage) -> None:
        if not message.retain:
            self._awaited_s.pop(message.topic, None)
