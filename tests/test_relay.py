"""`record` and `doctor` beside the running service, whose reports reach them through a real mosquitto."""

import json
import time

import numpy as np
import pytest
from harness import BLEPOS, Mosquitto, Process, wait_for
from live import FORKLIFT, exact
from support import blepos, patched, record, survey_of

from blepos_edge.broker.batches import Batch
from blepos_edge.data.reports import make_reports
from blepos_edge.sources.intake import inbox
from blepos_edge.sources.intake.choice import find_service
from blepos_edge.sources.intake.clock import RemoteClock

SHORT_LEASE = patched("from blepos_edge.daemon import relay", "relay.LEASE_S = 1.5")
STRANGER = b"dead0000beef"


def start_recording(run, *arguments):
    command = [*BLEPOS, "record", run.site.path, "--out", run.folder / "survey.csv", *arguments]
    recorder = run.stack.enter_context(Process(command, run.folder / "record.log"))
    told(recorder, "from the running service")
    return recorder


def told(process, words):
    wait_for(lambda: words in process.log, 120, f"the words {words!r}")


def play(run, seconds, tag=FORKLIFT):
    """Returns the reports, and the Unix time at which each was written."""
    reports = exact(run.site, np.arange(0, seconds, 0.05), (3, 2), tag).reports
    return reports, run.rig.play(run.rig.script(reports))


def test_record_gets_every_listed_report_from_the_service_and_only_while_it_lives(live):
    run = live()
    run.subscriber.connection.client.publish("blepos/demo/reports/wanted", "{}", retain=True)
    run.start(program=SHORT_LEASE).health_when(lambda health: health["uptime_s"] >= 1)
    assert not run.subscriber.on("/reports")
    recorder = start_recording(run, "--tag", "forklift", "--at", "3,2")
    play(run, 0.2, STRANGER)
    sent, written_s = play(run, 2)
    run.subscriber.connection.client.publish("blepos/demo/reports", '{"format_version": 1}')
    wait_for(lambda: (run.folder / "survey.csv").read_text().count("\n") > sent.size, 10, "every row")
    recorder.kill()
    survey = survey_of(run)
    assert survey.reports.size == sent.size and (survey.truth_m == [3, 2]).all()
    for anchor in range(4):
        got, should = survey.reports.anchor == anchor, sent.anchor == anchor
        np.testing.assert_allclose(survey.reports.measured[got], sent.measured[should], atol=0.51)
        assert abs(np.median(survey.reports.time_s[got] - written_s[should])) < 0.1
    told(run.daemon, "reports are no longer wanted")
    since_s = time.time() + 0.3
    play(run, 1)
    assert run.subscriber.on("/position", since_s) and not run.subscriber.on("/reports", since_s)
    assert STRANGER.decode() not in repr(run.subscriber.messages)


def test_record_tells_of_an_outage_and_a_restart_and_goes_on(live):
    run = live().stream().start()
    recorder = start_recording(run)
    run.broker.kill()
    told(recorder, "is away, so no reports come")
    run.broker.start()
    told(recorder, "reports were lost between the service and this program")
    run.daemon.kill()
    told(recorder, "the service has stopped")
    run.daemon.start()
    told(recorder, "the service has restarted")
    restarted_s = time.time()
    run.next("/position")
    run.next("/position")
    recorder.process.terminate()
    assert recorder.process.wait(10) == 1
    assert "never came through the broker" in recorder.log and "while the service restarted" in recorder.log
    time_s = survey_of(run).reports.time_s
    assert time_s[0] < restarted_s - 1 and restarted_s < time_s[-1] < time.time()


def test_a_client_that_falls_behind_keeps_to_its_limit_and_counts_exactly_what_it_lost(live, monkeypatch):
    run = live().start()
    service = find_service(run.site)
    run.stack.callback(service.close)
    time.sleep(0.4)  # what a port gives just after it opens is dropped
    service.start_afresh()
    monkeypatch.setattr(inbox, "MAX_WAITING_BYTES", 3000)
    sent, _ = play(run, 1)
    kept_count = service.collect_last().size
    (loss,) = service.losses()
    assert 0 < kept_count < sent.size and loss.text.startswith(f"{sent.size - kept_count} reports") and loss.leaves_gap


def test_doctor_asks_the_service_and_names_a_site_file_that_differs(live):
    run = live().stream().start()
    run.places_m[STRANGER] = (1, 1)
    printed = blepos("doctor", run.site.path, "--seconds", 3).stdout
    assert printed.count("reports/s, link") == 4 and "tag forklift: 4 of 4 anchors" in printed
    assert "of unlisted senders" in printed and STRANGER.decode() not in printed and "Ready to run" in printed
    run.site.path.write_text(run.site.path.read_text().replace('"west"', '"left"'))
    done = record(run, "--seconds", 0.5)
    assert "differs from" in done.stderr and "in its anchors, receivers" in done.stderr
    assert "from anchors that only the service's site file has" in done.stderr
    assert set(survey_of(run).reports.anchor) == {1, 2, 3}


def test_an_access_list_without_the_reports_is_named(live, tmp_path):
    rules = ["topic read #", "topic write blepos/demo/+", "topic write blepos/demo/tags/#"]
    (tmp_path / "acl").write_text("\n".join(rules) + "\n")
    with Mosquitto(tmp_path, ["allow_anonymous true", f"acl_file {tmp_path / 'acl'}"]) as broker:
        run = live(broker=broker).stream().start()
        assert "access list drops blepos/demo/reports/#" in record(run, status=2).stderr


@pytest.mark.parametrize(
    "change", [{"rows": "AAAA"}, {"tags": []}, {"tags": ["a,b"]}, {"anchors": []}, {"first": None}]
)
def test_a_batch_comes_back_as_it_was_sent_and_a_spoilt_one_is_refused(change):
    reports = make_reports([9.5, 9.75], [b"a", b"b"], [2, 0], [[-60, 10.5, np.nan], [-70, np.nan, np.nan]])
    text = Batch("run", 7, 10.0, 1e9, {}, ["x", "y", "z"], reports).to_json()
    batch = Batch.from_json(text.encode())
    np.testing.assert_equal(batch.reports._replace(anchor=reports.anchor), reports)
    assert [batch.anchor_ids[anchor] for anchor in batch.reports.anchor] == ["z", "x"]
    with pytest.raises(ValueError):
        Batch.from_json(json.dumps({**json.loads(text), **change}).encode())


def test_another_machines_clock_is_followed_through_delays_and_drift():
    clock, rng = RemoteClock(), np.random.default_rng(0)
    for sent_s in np.arange(0, 600, 0.1):
        clock.observe(sent_s, 5000 + sent_s * (1 + 100e-6) + rng.exponential(0.2))
    assert clock.offset_s == pytest.approx(5000.06, abs=0.01)
