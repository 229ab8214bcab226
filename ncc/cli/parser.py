"""argparse, with the habits that every ncc command shares."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping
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

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuse what is left over here, in the command whose flags and help the user needs."""
        arguments, extras = super().parse_known_args(args, namespace)
        if extras:
            flags = [word.partition("=")[0] for word in extras if word.startswith("-")]
            # The API's keywords, such as `inputs`, are likely guesses too.
            known = {action.dest: flag for flag, action in self._option_string_actions.items()}
            known |= {flag.lstrip("-"): flag for flag in self._option_string_actions}
            hint = _did_you_mean(flags[0].lstrip("-"), known) if flags else ""
            self.error(f"unrecognized arguments: {' '.join(extras)}{hint}")
        return arguments, extras

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            hint = _did_you_mean(value, {choice: choice for choice in action.choices})
            raise argparse.ArgumentError(action, f"{value!r} is not one of {', '.join(action.choices)}{hint}")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}\n  see: {self.prog} --help\n")


def _did_you_mean(typed: str, spellings: Mapping[str, str]) -> str:
    import difflib

    near = difflib.get_close_matches(typed, spellings, n=1, cutoff=0.65)
    return f"; did you mean {spellings[near[0]]}?" if near else ""
