"""A site's topics, and the payloads that say whether its daemon runs."""

from blepos_edge.site import Site

ONLINE, OFFLINE = "online", "offline"
ALIVE, NOT_ALIVE = '{"alive": true}', '{"alive": false}'
HEARTBEAT_S = 2.0  # how often the daemon says that it is alive
ALIVE_FOR_S = 10.0  # how long that may be believed


class Topics:
    def __init__(self, site: Site) -> None:
        self.root = f"{site.mqtt.topic_prefix}/{site.name}"
        self.status, self.health = f"{self.root}/status", f"{self.root}/health"
        self.alive = f"{self.root}/alive"
        self.events = f"{self.root}/events"
        self.reports = f"{self.root}/reports"
        self.reports_wanted = f"{self.reports}/wanted"
        self.reports_health = f"{self.reports}/health"
        self.daemon_summary = f"{self.root}/summary"

    def position(self, tag: str) -> str:
        return f"{self.root}/tags/{tag}/position"

    def state(self, tag: str) -> str:
        return f"{self.root}/tags/{tag}/state"

    def summary(self, tag: str) -> str:
        return f"{self.root}/tags/{tag}/summary"
