"""The manual's commands run, its site files load, and its reference is whole."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit
from harness import ROOT, Process, wait_for

from blepos_edge.cli import _parse
from blepos_edge.config.load import load_site
from blepos_edge.config.schema import TABLES
from blepos_edge.simulation.broker import free_port
from blepos_edge.sources.protocols.registry import PROTOCOLS

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("engines/*.md")])
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(page), re.S | re.M)


@every_page
def test_site_files_load_commands_parse_and_links_lead_somewhere(page, site, tmp_path):
    example = tomlkit.parse(site.path.read_text()).unwrap()
    for block in blocks(page, "toml"):
        whole = {"site": example["site"], "anchor": example["anchor"], **tomlkit.parse(block).unwrap()}
        (tmp_path / "site.toml").write_text(tomlkit.dumps(whole))
        assert load_site(tmp_path / "site.toml").anchors
    for command in re.findall(r"blepos ([a-z]+ \S+\.toml[^`&\n]*)", read(page)):
        assert _parse(shlex.split(command, comments=True)).site
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        path = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", read(path), re.M) if heading else [""]
        assert path.exists() and heading in [
            re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings
        ]


def test_the_services_example_site_loads():
    assert load_site(ROOT / "systemd/site.toml").receivers


def test_every_key_of_the_site_file_is_described():
    manual = "".join(read(f"docs/{name}.md") for name in ("site-file", "home-assistant", "map", "history"))
    assert [
        key
        for keys in [*TABLES.values(), *(protocol.keys for protocol in PROTOCOLS.values())]
        for key in map(str, keys)
        if f"`{key}`" not in manual and f"\n{key} =" not in manual
    ] == []


def test_the_mqtt_page_has_every_key_and_its_subscriber_works(live, tmp_path):
    run = live().stream((2, 2)).start()
    health = run.subscriber.next_health()
    keys = [*health, *health["drops"], *health["receivers"][0], *health["stage_ms"], *run.next("/position")]
    assert [key for key in keys if f"`{key}`" not in read("docs/mqtt.md")] == []
    program = blocks("docs/mqtt.md", "python")[0].replace("1883", str(run.broker.port))
    with Process([sys.executable, "-c", program], tmp_path / "printed") as subscriber:
        wait_for(lambda: re.search(r"forklift [\d.]+ [\d.]+ dock", subscriber.log), 20)


def test_getting_started_leads_from_simulated_receivers_to_a_model_in_service(tmp_path):
    """As written, but on a free port, and with shorter spots and training."""
    pytest.importorskip("torch")
    page, port = "docs/getting-started.md", str(free_port())
    (tmp_path / "site.toml").write_text(blocks(page, "toml")[0].replace("18830", port))
    script = "".join(blocks(page, "sh")).replace("18830", port).replace("--seconds 3", "--seconds 1.2")
    script = script.replace("--out lab.onnx", "--out lab.onnx --effort 0.1")
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with (tmp_path / "printed").open("w") as printed:
        shell = subprocess.Popen(
            ["bash", "-ec", script + "wait"], cwd=tmp_path, env=env, stdout=printed, start_new_session=True
        )
    try:
        assert shell.wait(400) == 0
    finally:
        subprocess.run(["pkill", f"-{signal.SIGKILL:d}", "-s", str(shell.pid)])
    text = (tmp_path / "printed").read_text()
    assert "Ready to run." in text and "The map is at" in text and (tmp_path / "errors.png").exists()
    assert text.count('"method": "geometry"') == text.count('"method": "fusion"') == 3
