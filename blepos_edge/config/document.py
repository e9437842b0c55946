"""A site file as TOML, with its comments and order."""

import os
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from blepos_edge.base.errors import UserError
from blepos_edge.config.schema import FILE_KEYS

MAX_FILE_BYTES = 4_000_000


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path}: a site file can have at most {MAX_FILE_BYTES} bytes. Is this the right file?")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"{path}: cannot read the site file: {error.strerror}. Check its name and rights.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: this is not UTF-8 text. Give a site file, saved as UTF-8.") from error


def parse_document(text: str, path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(text)
    except TOMLKitError as error:
        raise UserError(
            f"{path}: this is not valid TOML: {error}\n"
            '  Text needs "straight quotes", numbers a decimal point, and a key can stand only once in its table.'
        ) from error


def read_document(path: Path) -> tomlkit.TOMLDocument:
    return parse_document(read_text(path), path)


def make_paths_absolute(document: Any, path: Path) -> None:
    """Make the document of the site file at `path` fit to be written into another folder."""
    plans = [floor.get("plan") for floor in document.get("floor", ())]
    for table in [*document.values(), *document.get("receiver", ()), *plans]:
        for key in FILE_KEYS:
            if isinstance(table, dict) and key in table:
                table[key] = os.path.abspath(str(path.parent / table[key]))
