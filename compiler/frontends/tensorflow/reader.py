"""Parsing a GraphDef, or a message that holds one, binary or text."""

from __future__ import annotations

import re

from ncc.compiler.errors import ModelError, printable
from ncc.compiler.frontends.model_file import ModelFile
from ncc.compiler.frontends.protobuf import LARGE_BYTES, Message, parse_in_place
from ncc.compiler.frontends.signatures import text_message_type
from ncc.compiler.frontends.tensorflow.schema import LEFT_OUT_MESSAGES, TYPES
from ncc.compiler.frontends.wire import MalformedError

_NODE_LISTS = ("GraphDef", "Library", "FunctionDef")
_SHOWN_CHARACTERS = 200
# The possessive repeats keep no state for each escape, as those in protobuf's tokenizer do.
_STRING = r"""(?:"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')"""
_COMMENT_OR_OPEN_STRING = r"""[#"'].*"""
_PIECE = r"(?:[^\\]++|\\.){1,1024}+[^\\]*+"  # of a string; it ends before an escape, and so never inside one


def parse_message(file: ModelFile, type_name: str, kind: str) -> tuple[Message, bytes]:
    """Return the message, and the bytes that its large tensors refer to through `file_start` and `file_stop`."""
    if text_message_type(file):
        return _parse_text(file, TYPES[type_name](), kind)
    try:
        return parse_in_place(TYPES[type_name], file.data, "tensor_content", _NODE_LISTS), file.data
    except MalformedError:
        raise file.damaged(kind) from None


def _parse_text(file: ModelFile, message: Message, kind: str) -> tuple[Message, bytes]:
    from google.protobuf import text_format

    try:
        text, contents = _without_long_strings(file.text())
        return text_format.Parse(_without_left_out(text), message), contents
    except (text_format.ParseError, ValueError, RecursionError) as error:
        detail = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        detail = re.sub(r"^(\d+):(\d+) : ('.*?': )?", r"line \1, column \2: ", detail)
        raise ModelError(
            f"{file.name} is {kind} in text that is damaged or truncated: {printable(detail[:_SHOWN_CHARACTERS])}"
        ) from None


def _without_long_strings(text: str) -> tuple[str, bytes]:
    """Take out the large tensors, and cut other long strings into pieces.

    protobuf's tokenizer would need a hundred times their size in memory.
    """
    contents = bytearray()

    def shorten(token: re.Match[str]) -> str:
        if token.end() - token.start() < LARGE_BYTES:
            return token[0]
        if token["content"]:
            start = len(contents)
            for string in re.findall(_STRING, token["content"]):
                contents.extend(string[1:-1].encode().decode("unicode_escape").encode("latin-1"))
            return f" file_start: {start} file_stop: {len(contents)}" + "\n" * token[0].count("\n")
        if token["string"]:
            quote = token[0][0]
            return " ".join(quote + piece + quote for piece in re.findall(_PIECE, token[0][1:-1]))
        return token[0][:_SHOWN_CHARACTERS]  # a comment, or a string that the end of its line cuts off

    tokens = rf"tensor_content\s*:(?P<content>(?:\s*+{_STRING})++)|(?P<string>{_STRING})|{_COMMENT_OR_OPEN_STRING}"
    return re.sub(tokens, shorten, text), bytes(contents)


def _without_left_out(text: str) -> str:
    """Blank the messages that the schema leaves out, so that any other unknown field can be an error."""
    opening = rf"(?:{'|'.join(LEFT_OUT_MESSAGES)})[\s:]*\{{"
    if not any(name in text for name in LEFT_OUT_MESSAGES):
        return text
    skipped = f"{_STRING}|{_COMMENT_OR_OPEN_STRING}"
    parts, kept_from, depth = [], 0, 0
    for token in re.finditer(rf"{skipped}|(?P<opening>\b{opening})|(?P<brace>[{{}}])", text):
        if not depth and token["opening"]:
            parts.append(text[kept_from : token.start()])
            kept_from, depth = token.start(), 1
        elif depth and token.lastgroup:
            depth += -1 if token[0] == "}" else 1
            if not depth:
                parts.append("\n" * text.count("\n", kept_from, token.end()))
                kept_from = token.end()
    return "".join([*parts, text[kept_from:]])
