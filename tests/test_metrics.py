"""/metrics, and the manual's alert rules, before Prometheus's own promtool."""

import re
import shutil
import subprocess

import pytest
from harness import ROOT, wait_for
from maps import get, serve

MANUAL = (ROOT / "docs/metrics.md").read_text()
ZONE = 'the "dock" \\ 1'

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="Debian's prometheus is not installed")


def promtool(*arguments, given=""):
    done = subprocess.run(["promtool", *map(str, arguments)], input=given.encode(), stdout=-1, stderr=-2)
    assert done.returncode == 0, done.stdout.decode()


def test_promtool_accepts_the_metrics_which_follow_the_daemon(live):
    run = live(history={}, zone=[{"name": ZONE, "outline_m": [[0, 0], [4, 0], [4, 4], [0, 4]]}]).stream((2, 2)).start()
    server = serve(run)

    def scraped_with(line):
        return wait_for(lambda: [t for t in [get(server, "/metrics").read().decode()] if re.search(line, t)], 15)[0]

    scraped_with(r'zone_tags{site="demo",zone="the \\"dock\\" \\\\ 1"} 1.0')
    text = scraped_with('receiver_up{anchor="west".* 1.0')
    promtool("check", "metrics", given=text)
    served = set(re.findall(r"^# TYPE blepos_(\w+)", text, re.M))
    assert served == set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\| (`.*?) \|", MANUAL, re.M))))
    assert served >= set(re.findall(r"blepos_(\w+)", MANUAL))
    run.rig.ports[0].unplug()
    scraped_with('receiver_up{anchor="west".* 0.0')
    run.daemon.kill()
    assert "receiver_up" not in scraped_with('daemon_up{site="demo"} 0.0')


def test_promtool_accepts_the_alert_rules(tmp_path):
    (tmp_path / "rules.yml").write_text(re.search(r"```yaml\n(.*?)```", MANUAL, re.S).group(1))
    promtool("check", "rules", tmp_path / "rules.yml")
