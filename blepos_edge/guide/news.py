"""All that the page shows, as JSON."""

import time
from typing import Any, Dict, List, Optional

from blepos_edge.guide.guide import Guide, Step
from blepos_edge.guide.plan import Stop, Visit
from blepos_edge.site import Site
from blepos_edge.survey.names import name_of
from blepos_edge.survey.record.truth import Truth


def news(guide: Guide) -> Dict[str, Any]:
    site = guide.site
    with guide.lock:
        now_s = time.monotonic()
        intake = guide.recorder.intake
        visits = guide.visits
        name = name_of(site, guide.tag_id) if guide.tag_id else None
        last = guide.running or (guide.steps[-1] if guide.steps else None)
        return {
            "phase": guide.phase,
            "trouble": intake.trouble,
            "notice": guide.notice,
            "tag": name and site.tags.labels.get(name, name),
            "tags": [] if name else guide.hearing.tags(now_s),
            "anchors": guide.hearing.anchors(now_s, intake.receivers()),
            "rooms": _progress(guide, guide.plan.rooms, visits, last),
            "spots": _progress(guide, guide.plan.spots, visits, last),
            "visited": [_describe(site, visit.truth) for visit in visits],
            "step": last and _describe_step(site, last, now_s),
            "outcome": guide.outcome and guide.outcome._asdict(),
        }


def _describe(site: Site, truth: Truth) -> Dict[str, Any]:
    place = {"zone": site.zones[truth.zone].name} if truth.place_m is None else {"at": truth.place_m.tolist()}
    return {"floor": truth.floor, "where": truth.describe(site), **place}


def _describe_step(site: Site, step: Step, now_s: float) -> Dict[str, Any]:
    return {
        **_describe(site, step.truth),
        "number": step.number,
        "seconds": step.seconds,
        "left_s": round(max(step.end_s - now_s, 0.0), 1),
        "reports": step.report_count,
    }


def _progress(guide: Guide, stops: List[Stop], visits: List[Visit], last: Optional[Step]) -> Dict[str, Any]:
    shares = guide.plan.shares_done(stops, visits)
    return {
        "stops": [{**_describe(guide.site, stop.truth), "done": share} for stop, share in zip(stops, shares)],
        "next": guide.plan.next_of(stops, shares, last.truth if last else None),
    }
