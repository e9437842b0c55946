"""A new protocol and a new output each take one file and one line. These are the examples of docs/extending.md."""

import re
import shutil
from pathlib import Path

import pytest
from harness import ROOT, Daemon, wait_for
from live import FORKLIFT
from support import blepos

import blepos_edge

TOYS = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs/extending.md").read_text("utf-8"), re.S))


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """The environment of a copy of the package that has the toys."""
    folder = tmp_path_factory.mktemp("extended")
    package = Path(blepos_edge.__file__).parent
    shutil.copytree(str(package), str(folder / package.name), ignore=shutil.ignore_patterns("__pycache__"))
    assert len(TOYS) == 2
    for name, code in TOYS.items():
        (folder / name).write_text(code)
        registry = (folder / name).with_name("registry.py")
        registry.write_text(registry.read_text().replace('",\n)', f'",\n    "{Path(name).stem}",\n)', 1))
    return folder


def test_a_toy_protocol_feeds_a_toy_output_through_the_daemon(live, extended, monkeypatch):
    monkeypatch.chdir(extended)  # from which `python -m` imports
    receivers = [{"protocol": "text", "anchor": name} for name in ("west", "south", "east")]
    run = live(receiver=receivers, zone=[{"name": "dock", "outline_m": [[0, 0], [12, 0], [12, 8], [0, 8]]}])
    text = run.site.path.read_text().replace('protocol = "text"', 'protocol = "semicolon"\noffset_db = -20')
    run.site.path.write_text(text + '[occupancy]\nzone = "dock"\n')
    daemon = run.stack.enter_context(Daemon(run.site.path))
    daemon.wait_until_online(run.subscriber, 180)

    def counted_in_the_dock():
        for port, rssi_dbm in zip(run.rig.ports, (-46, -52, -63)):
            port.write(b"%s;%d\nnoise\n" % (FORKLIFT, rssi_dbm))
        return [message for message in run.subscriber.on("/occupancy") if message.payload == b"1"]

    wait_for(counted_in_the_dock, 20)
    health = run.subscriber.next_health()
    assert [receiver["state"] for receiver in health["receivers"]] == ["streaming"] * 3 and health["drops"]["bad_bytes"]


@pytest.mark.parametrize(
    "protocol, lines, message",
    [
        ("semicolon", "offset_db = 99", "offset_db: expected a number from -30 to 30"),
        ("text", "offset_db = 1", 'only the protocol "semicolon" has this key'),
        ("text", "[occupancy]", "occupancy.zone: missing"),
    ],
)
def test_their_keys_are_checked_like_any_other(site, extended, tmp_path, protocol, lines, message):
    receiver = f'[[receiver]]\nport = "/dev/x"\nprotocol = "{protocol}"\nanchor = "west"\n{lines}\n'
    (tmp_path / "site.toml").write_text(site.path.read_text() + receiver)
    assert message in blepos("check", tmp_path / "site.toml", status=2, cwd=str(extended)).stderr
