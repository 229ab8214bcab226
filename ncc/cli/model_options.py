"""The flags that say how to compile a model, shared by every command that takes one."""

from __future__ import annotations

import argparse
from typing import Any

from ncc.keywords import GROUPS, OPTIONS, options_of


def add_model_options(parser: argparse.ArgumentParser) -> None:
    for keywords, title, remark in GROUPS:
        group = parser.add_argument_group(title, remark)
        for keyword in options_of(keywords):
            add_option(group, keyword)


def add_option(parser: argparse._ActionsContainer, keyword: str) -> None:
    option = OPTIONS[keyword]
    value: dict[str, Any] = {"type": option.form.parse, "metavar": option.metavar} if option.form.parse else {}
    parser.add_argument(*option.flags.split(), dest=keyword, help=option.help, **value, **option.form.settings)


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that the user gave, as the keyword options of `ncc.compile`."""
    collected = {keyword: getattr(arguments, keyword, None) for keyword in OPTIONS}
    return {keyword: OPTIONS[keyword].form.gather(value) for keyword, value in collected.items() if value is not None}
