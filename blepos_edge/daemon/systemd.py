"""Living under systemd: readiness, the status line and the watchdog."""

import contextlib
import os

from blepos_edge.base.errors import UserError
from blepos_edge.data.health import Health


class Supervisor:
    """Talks to systemd. Outside a Type=notify unit it does nothing."""

    def __init__(self) -> None:
        self._notify = None
        if os.environ.get("NOTIFY_SOCKET"):
            try:
                from systemd.daemon import notify
            except ImportError as error:
                raise UserError(
                    "systemd waits to be told of the start, which needs: pip install systemd-python"
                ) from error
            self._notify = notify
        self._ping_every_s = min(int(os.environ.get("WATCHDOG_USEC", 10**7)) / 1e6 / 4, 1.0)
        self._next_ping_s = 0.0

    def tell(self, message: str) -> None:
        if self._notify:
            with contextlib.suppress(OSError):  # if systemd cannot be reached, its watchdog acts
                self._notify(message)

    def ping(self, now_s: float) -> None:
        """Call it from the loop that does the work, so that the watchdog notices when that stops."""
        if now_s >= self._next_ping_s:
            self._next_ping_s = now_s + self._ping_every_s
            self.tell("WATCHDOG=1")

    def show(self, health: Health, broker_is_up: bool) -> None:
        """Set the line that `systemctl status` shows."""
        broker = "NOT passing messages on" if health.broker_problem else "connected"
        facts = [
            f"{health.working_count} of {len(health.receivers)} receivers working",
            f"{health.pipeline.tags_present} tags present",
            f"broker {broker if broker_is_up else 'NOT connected'}",
            f"{health.pipeline.method} on {health.pipeline.backend}",
        ]
        reasons = (health.reload_problem or "").splitlines()[:1]
        self.tell("STATUS=" + "; ".join([", ".join(facts), *health.problems[:3], *reasons]))

    def ask_for_time(self, status: str, limit_s: float) -> None:
        """Put the start time-out off before a step that may be slow, such as the first build of an engine."""
        self.tell(f"STATUS={status}\nEXTEND_TIMEOUT_USEC={int(limit_s * 1e6)}")
