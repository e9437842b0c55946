"""A small MQTT broker inside the process, so that the demo needs none installed. It needs Python 3.10 or later."""

import asyncio
import contextlib
import logging
import socket
import threading
from typing import Any, Iterator

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def embedded_broker() -> Iterator[int]:
    """Serve on a free loopback port, which is yielded."""
    from amqtt.broker import Broker

    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    port, loop = free_port(), asyncio.new_event_loop()

    async def start() -> Any:
        anonymous = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
        broker = Broker({"listeners": {"default": {"type": "tcp", "bind": f"{LOOPBACK}:{port}"}}, "plugins": anonymous})
        await broker.start()
        return broker

    threading.Thread(target=loop.run_forever, name="broker", daemon=True).start()
    broker = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield port
    finally:
        with contextlib.suppress(Exception):  # it holds nothing worth a clean end
            asyncio.run_coroutine_threadsafe(broker.shutdown(), loop).result(2)
        loop.call_soon_threadsafe(loop.stop)
