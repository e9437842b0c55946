"""Making all that a changed site file needs, in the background, while the daemon goes on with the old one."""

import contextlib
import logging
import sys
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Dict, Iterator, NamedTuple, Optional

from blepos_edge.base.errors import UserError
from blepos_edge.broker.fingerprints import fingerprints
from blepos_edge.config.doubts import warn_of_doubts
from blepos_edge.config.load import load_site, need_receivers_and_tags
from blepos_edge.daemon.reload_request import tell_outcome
from blepos_edge.inference.model import load_model
from blepos_edge.positioning.pipeline import Pipeline
from blepos_edge.site import Site
from blepos_edge.sources.hub import Hub

log = logging.getLogger(__name__)

BUSY_GIL_TURN_S = 0.0001  # a window gives the GIL up hundreds of times, and waits this long for it each time
MAX_PROBLEM_LENGTH = 2000


class Parts(NamedTuple):
    """What the daemon makes for one version of the site."""

    site: Site
    pipeline: Pipeline
    hub: Hub
    fingerprints: Dict[str, str] = {}


class Reloader:
    """model_choice: as `Site.model_path` takes it."""

    def __init__(self, model_choice: Optional[str]) -> None:
        self._model_choice = model_choice
        self._wanted = False
        self._preparing: Optional[Future] = None
        self.count = 0  # of the reloads that were taken up
        self.problem: Optional[str] = None  # why the last one was not

    def request(self, *_: object) -> None:
        """Safe in a signal handler."""
        self._wanted = True

    def follow(self, current: Parts) -> Optional[Parts]:
        """Call it between two windows. What it returns must take over at once, and `conclude` be called."""
        if self._wanted and not self._preparing:
            self._wanted = False
            self._preparing = Future()
            log.info("reading %s again", current.site.path)
            threading.Thread(target=self._work, args=(self._preparing, current), name="reload", daemon=True).start()
        if not self._preparing or not self._preparing.done():
            return None
        prepared, self._preparing = self._preparing, None
        try:
            return prepared.result()
        except UserError as error:
            self.conclude(current.site.path, str(error).replace("nothing was started", "nothing was changed"))
        except Exception as error:  # a fault of ours, or too little memory; neither must end what works
            log.exception("the reload failed")
            self.conclude(current.site.path, f"{type(error).__name__}: {error}")
        return None

    def conclude(self, path: Path, problem: Optional[str] = None) -> None:
        self.problem = problem and problem[:MAX_PROBLEM_LENGTH]
        if problem:
            log.error("not reloaded, and going on as before: %s", problem)
        else:
            self.count += 1
            log.info("reloaded %s", path)
        if not self._wanted:  # or whoever asked since then would take this for their answer
            tell_outcome(path, self.problem)

    def _work(self, future: Future, current: Parts) -> None:
        try:
            with _yielding_the_gil():
                successor = self._prepare(current)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(successor)

    def _prepare(self, current: Parts) -> Parts:
        site = load_site(current.site.path)
        need_receivers_and_tags(site)
        _refuse_another_connection(current.site, site)
        model_path = site.model_path(self._model_choice)
        with contextlib.ExitStack() as undoing:
            pipeline = Pipeline(site, load_model(model_path) if model_path else None, falls_back=True)
            undoing.callback(pipeline.close)
            pipeline.warm_up()
            pipeline.prepare_to_succeed(current.pipeline)
            hub = Hub(site, earlier=current.hub)
            hub.prepare_to_succeed(current.hub)
            undoing.pop_all()
        return Parts(warn_of_doubts(site), pipeline, hub, fingerprints(site))


@contextlib.contextmanager
def _yielding_the_gil() -> Iterator[None]:
    usual_turn_s = sys.getswitchinterval()
    sys.setswitchinterval(BUSY_GIL_TURN_S)
    try:
        yield
    finally:
        sys.setswitchinterval(usual_turn_s)


def _refuse_another_connection(old: Site, new: Site) -> None:
    changed = [
        f"mqtt.{key}" for key, a, b in zip(old.mqtt._fields, old.mqtt, new.mqtt) if a != b and key != "health_every_s"
    ]
    if old.name != new.name:
        changed.insert(0, "site.name")
    if changed:
        raise UserError(
            f"{new.path}: a change of {', '.join(changed)} needs a restart: sudo systemctl restart blepos-edge"
        )
