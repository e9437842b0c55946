"""The daemon in a simulated room with a private broker, for the tests and the soak runs to put faults into."""

import contextlib
import signal
import threading
import time

import numpy as np
import tomlkit
from harness import Daemon, Mosquitto, Subscriber, wait_for

from blepos_edge.base.files import replacing
from blepos_edge.config.document import read_document
from blepos_edge.data.recording import Recording
from blepos_edge.data.reports import make_reports
from blepos_edge.radio.calibration import Calibration
from blepos_edge.simulation.rig import EXAMPLE_SITE, Rig

FORKLIFT = b"c00000000001"  # a tag of the example site


def exact(site, times_s, places_m, tag=FORKLIFT, height_m=None, floor=0):
    """The survey that error-free anchors would give for a tag at one place, or at one for each time."""
    places_m = np.broadcast_to(np.array(places_m, float), (len(times_s), 2))
    measured = Calibration(site).expected(places_m, site.tag_height_m if height_m is None else height_m, floor)
    count = len(site.anchors)
    reports = make_reports(np.repeat(times_s, count), tag, np.tile(np.arange(count), len(times_s)), measured)
    return Recording.of(reports, np.repeat(places_m, count, axis=0), floor)


class Live:
    """A private mosquitto, a subscriber, and a site on pseudo-terminals. `start` adds the daemon."""

    def __init__(self, stack, folder, site_path=EXAMPLE_SITE, broker=None, mqtt=(), subscriber=(), **tables):
        self.stack, self.folder = stack, folder
        self.broker = broker or stack.enter_context(Mosquitto(folder))
        mqtt = {**self.broker.table, "health_every_s": 0.3, **dict(mqtt)}
        self.rig = stack.enter_context(Rig(site_path, folder, mqtt=mqtt, **tables))
        self.site = self.rig.site
        self.subscriber = self.subscribe(**dict(subscriber))
        self.distort = lambda reports: reports  # is given every report that `stream` sends
        self.places_m = {}  # by tag id: where `stream` has each tag stand

    def subscribe(self, **settings):
        return self.stack.enter_context(Subscriber(self.site.mqtt._replace(**settings)))

    def start(self, *arguments, wait=True, **process):
        self.daemon = self.stack.enter_context(Daemon(self.site.path, *map(str, arguments), **process))
        if wait:
            self.daemon.wait_until_online(self.subscriber, 180)
        return self

    def stream(self, place_m=(3.0, 2.0)):
        """Send error-free reports of the tags in `places_m` until the test ends."""
        self.places_m[FORKLIFT] = place_m

        def send():
            for tag, at_m in list(self.places_m.items()):
                reports = self.distort(exact(self.site, [time.monotonic()], at_m, tag).reports)
                self.rig.play(self.rig.script(reports, paced=True), 0.0)

        return self.every(0.047, send)

    def every(self, pause_s, job):
        """Do a job again and again until the test ends."""
        ended = threading.Event()

        def send():
            while not ended.wait(pause_s):
                job()

        thread = threading.Thread(target=send)
        thread.start()
        self.stack.callback(thread.join)
        self.stack.callback(ended.set)
        return self

    @contextlib.contextmanager
    def editing(self):
        """Yields the site file's tables, and then saves them."""
        tables = read_document(self.site.path).unwrap()
        yield tables
        with replacing(self.site.path) as file:
            file.write(tomlkit.dumps(tables).encode())

    def cut_the_power(self):
        """The broker, which must have persistence, comes back with what it retained. The daemon does not."""
        saved = self.folder / "mosquitto.db"
        self.broker.signal(signal.SIGUSR1)
        wait_for(saved.exists, 10, "the broker to save")
        self.broker.kill()
        self.daemon.kill()
        self.broker.start()

    def next(self, ending, limit_s=10, **wanted):
        """The first message from now on whose topic has this ending and whose payload has these values."""
        now_s = time.time()

        def matching():
            return [value for value in self.subscriber.values(ending, now_s) if wanted.items() <= value.items()]

        return wait_for(matching, limit_s, f"{ending} with {wanted}")[0]

    def health_when(self, condition, limit_s=15):
        now_s = time.time()
        return wait_for(lambda: list(filter(condition, self.subscriber.values("/health", now_s))), limit_s, "health")[0]

    def receiver_when(self, number, state, limit_s=15):
        return self.health_when(lambda h: h["receivers"][number]["state"] == state, limit_s)["receivers"][number]

    def state_becomes(self, tag, limit_s=15, **wanted):
        def latest():
            return [v for v in self.subscriber.values(f"/{tag}/state")[-1:] if wanted.items() <= v.items()]

        return wait_for(latest, limit_s, f"{tag} to be {wanted}")[0]
