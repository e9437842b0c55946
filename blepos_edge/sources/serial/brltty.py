"""Ubuntu's braille daemon, which takes some USB serial adapters for braille displays and removes their ports."""

import re
from pathlib import Path
from typing import List, Set, Tuple

RULE_FOLDERS = ("lib/udev/rules.d", "usr/lib/udev/rules.d", "etc/udev/rules.d")  # a later file masks one of its name
SERIAL_ADAPTER_VENDORS = (0x0403, 0x10C4, 0x1A86)  # FTDI, Silicon Labs and WCH, whose chips braille displays use too


def _claimed_products(root: Path) -> Set[Tuple[int, int]]:
    """The USB vendor and product ids for which udev starts brltty."""
    files = {path.name: path for folder in RULE_FOLDERS for path in (root / folder).glob("*brltty*.rules")}
    rules = "\n".join(path.read_text(encoding="utf-8") for path in files.values())
    ids = re.findall(r'^ENV\{PRODUCT\}=="([0-9a-f]+)/([0-9a-f]+)/', rules, re.MULTILINE)
    return {(int(vendor, 16), int(product, 16)) for vendor, product in ids}


def taken_adapters(root: Path = Path("/")) -> List[str]:
    """A problem, with its remedy, for each serial adapter that is plugged in, has no port, and is on brltty's list."""
    claimed = _claimed_products(root)
    problems = []
    for vendor_file in sorted(root.glob("sys/bus/usb/devices/*/idVendor")):
        device = vendor_file.parent
        vendor = int(vendor_file.read_text(), 16)
        product = int((device / "idProduct").read_text(), 16)
        if vendor in SERIAL_ADAPTER_VENDORS and (vendor, product) in claimed and not any(device.glob("*/tty*")):
            problems.append(
                f"the USB serial adapter {vendor:04x}:{product:04x} has no port, since brltty takes it for a braille "
                "display. Unless you use one, run `sudo apt-get remove brltty` and plug the adapter in again"
            )
    return problems
