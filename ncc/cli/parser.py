"""argparse, with the habits that every ncc command shares."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from ncc.compiler.errors import printable

if TYPE_CHECKING:
    Subparsers: TypeAlias = argparse._SubParsersAction[Any]


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a later release adds a flag.
        super().__init__(**{"allow_abbrev": False, "formatter_class": argparse.RawDescriptionHelpFormatter, **settings})
        # argparse would take the value in `--mean -1,0,1` for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}\n  see: {self.prog} --help\n")
