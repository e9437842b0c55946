"""The checks that a running service allows: its receivers, its model and its site file, as it tells of them."""

from typing import Iterator

from blepos_edge.data.health import FAIL, IDLE, NOTE, OK, STREAMING, Finding, Health, ReceiverHealth
from blepos_edge.doctor.listening import listen
from blepos_edge.doctor.receivers import Census
from blepos_edge.site import Site
from blepos_edge.sources.intake.service import ServiceIntake
from blepos_edge.sources.protocols.registry import PROTOCOLS


def check_service(site: Site, service: ServiceIntake, seconds: float) -> Iterator[Finding]:
    yield Finding(OK, "service: it runs, so the reports come from it, and the ports are left alone")
    census = Census(site)
    before = service.health
    for reports in listen(service, seconds):
        census.add(reports)
    health = service.health
    yield from check_relay(service)
    if health.state_problem:
        yield Finding(FAIL, f"service: {health.state_problem}")
    if health.reload_problem:
        yield Finding(FAIL, f"service: its last reload changed nothing: {health.reload_problem}")
    yield from (_judge_receiver(site, receiver) for receiver in health.receivers)
    yield from (Finding(FAIL, f"anchor {each.id}: {each.problem}") for each in health.pipeline.anchors if each.problem)
    yield from census.judge(seconds)
    unlisted_count = health.drops.unlisted_reports - before.drops.unlisted_reports
    if unlisted_count > 0:
        yield Finding(
            NOTE,
            f"{unlisted_count} reports were of unlisted senders, whose ids the service never passes on. "
            "To see them, run this while it is stopped: sudo systemctl stop blepos-edge",
        )


def check_relay(service: ServiceIntake) -> Iterator[Finding]:
    """Whatever makes the reports that came a poor guide."""
    if service.difference:
        yield Finding(FAIL, service.difference)
    if service.trouble:
        yield Finding(FAIL, f"service: {service.trouble}. See: systemctl status blepos-edge mosquitto")
    for loss in service.losses():
        yield Finding(FAIL if loss.leaves_gap else NOTE, f"dropped meanwhile: {loss.text}")


def check_serving_model(health: Health) -> Finding:
    """Loading the model a second time could take more memory than a Nano has left."""
    pipeline = health.pipeline
    if pipeline.model_error:
        return Finding(FAIL, f"model: the service does not use it: {pipeline.model_error}")
    return Finding(OK, f"model: the service runs {pipeline.method} on {pipeline.backend} ({pipeline.backend_reason})")


def _judge_receiver(site: Site, receiver: ReceiverHealth) -> Finding:
    title = f"receiver {receiver.anchor or receiver.tag} on {receiver.port}"
    if receiver.problem:
        return Finding(FAIL, f"{title}: {receiver.problem}")
    if receiver.state == STREAMING:
        link = f", link {receiver.link_share:.0%} full" if receiver.link_share else ""
        return Finding(OK, f"{title}: {receiver.reports_per_s:.0f} reports/s{link}")
    if receiver.state == IDLE:
        hints = [PROTOCOLS[each.protocol].idle_hint for each in site.receivers if each.place == receiver.port]
        return Finding(NOTE, ". ".join([f"{title}: open, no tags", *hints[:1]]))
    return Finding(FAIL, f"{title}: {receiver.state}. Run this again in a few seconds")
