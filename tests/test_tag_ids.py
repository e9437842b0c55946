"""Which senders an id in the site file stands for."""

import numpy as np
import pytest

from blepos_edge.base.errors import UserError
from blepos_edge.config.doubts import doubts
from blepos_edge.config.load import load_site
from blepos_edge.simulation.walks import tag_ids

UUID = "e2c56db5-dffb-48d2-b060-d0f5a71096e0"
DIGITS = UUID.replace("-", "")
BEACON, EDDYSTONE = f"{UUID}-1-7", "aabbccddeeff00112233-000000000001"
STRANGERS = [np.random.default_rng(number).bytes(6).hex() for number in range(500)]
SENDERS = [BEACON, f"{UUID}-11-7", f"{UUID}-2-1", EDDYSTONE, "e2c500001207", "0e2c50000120", "cart_1_7", *STRANGERS]


@pytest.fixture
def listing(site, tmp_path):
    def load(tag_id, protocol="hci"):
        receiver = f'[[receiver]]\nport = "/dev/x"\nprotocol = "{protocol}"\nanchor = "west"\n'
        text = site.path.read_text().partition("[[tag]]")[0] + f'{receiver}[[tag]]\nid = "{tag_id}"\n'
        (tmp_path / "site.toml").write_text(text)
        return load_site(tmp_path / "site.toml")

    return load


@pytest.mark.parametrize(
    "tag_id, followed",
    [
        ("*-1-*", [BEACON]),
        ("*-1-7", [BEACON]),
        ("*_1_7", [BEACON, "cart_1_7"]),
        ("*-*-*-*-*-11-*", [f"{UUID}-11-7"]),
        (f"{UUID}_1_7", [BEACON]),
        (f"{DIGITS}-1-7", [BEACON]),
        (f"{DIGITS.upper()}_0001_0007", [BEACON]),
        (f"iBeacon:{UUID}-1-7", [BEACON]),
        (f"{{{UUID}}}:1:7", [BEACON]),
        (f"{DIGITS}_1_*", [BEACON]),
        (f"{DIGITS}*", SENDERS[:3]),
        (EDDYSTONE.replace("-", "_").upper(), [EDDYSTONE]),
        ("E2:C5:*", ["e2c500001207"]),  # and no beacon whose UUID begins so
        ("E2-C5-*", ["e2c500001207"]),
        ("E2-C5-00-00-12-07-*", ["e2c500001207"]),
        ("e2.c*", ["e2c500001207"]),
        ("*:00:12:*", ["e2c500001207"]),  # and not half a byte further on
        ("*:12:07", ["e2c500001207"]),
    ],
)
def test_an_id_follows_its_own_senders_and_no_others(listing, tag_id, followed):
    site = listing(tag_id)
    assert [sender for sender in SENDERS if site.tags.find(sender.encode())] == followed
    assert not doubts(site)


@pytest.mark.parametrize(
    "tag_id",
    ["0xccf957970001", "CC-F9-57-97-0-1", "ccf95797001", "CCF957-*", "0xaabb*", f"iBeacon_{DIGITS}_1_7"],
)
def test_an_id_that_only_a_text_receiver_or_a_recording_could_have_draws_a_warning(listing, tag_id):
    assert "will ever hear" in "".join(doubts(listing(tag_id)))
    assert not doubts(listing(tag_id, "text"))


@pytest.mark.parametrize(
    "tag_id, message",
    [
        ("*-12-*", r'addresses or iBeacons. Write "\*:12:\*" for the first, or "\*-\*-\*-\*-\*-12-\*"'),
        ("*-*-12-*", "addresses or iBeacons"),
        ("*:1:*", "two hex digits"),
        (f"{UUID}-0010-*", "without leading zeros"),
        (f"{DIGITS[:24]}*", "with its dashes"),
        (UUID, "no beacon has an id of this form"),
        (DIGITS, "no beacon has an id of this form"),
        (f"{UUID}-1", "no beacon has an id of this form"),
        (f"{UUID}-0010-00ff", "no beacon has an id of this form"),
        (f"{UUID}-70000-1", "no beacon has an id of this form"),
    ],
)
def test_an_id_that_is_ambiguous_or_can_never_match_is_refused(listing, tag_id, message):
    with pytest.raises(UserError, match=message):
        listing(tag_id)


def test_home_made_firmware_may_call_a_tag_by_a_uuid(listing):
    assert listing(UUID, "text").tags.find(UUID.encode())


@pytest.mark.parametrize("pattern", ["*", "C0:*", "C0-00-*", "*:12:*", "*:00:01", "dead*", "*-1-7", f"{UUID}-1-*"])
def test_simulated_tags_fit_the_pattern(listing, pattern):
    site = listing(pattern)
    ids = tag_ids(site, 12)
    assert len(set(ids)) == 12 and all(site.tags.lists(ids))
