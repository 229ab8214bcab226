"""Protobuf's text format, read without a schema: every fork has options of its own, and none may be dropped."""

from __future__ import annotations

from google.protobuf.text_format import ParseError, Tokenizer

from ncc.compiler import limits
from ncc.compiler.errors import ModelError, printable
from ncc.compiler.frontends.model_file import ModelFile

Message = dict[str, list["str | Message"]]  # every value of each field

_CLOSERS = {"{": "}", "<": ">"}
_MAX_DEPTH = 16


def read_prototxt(file: ModelFile) -> Message:
    if len(file.data) > limits.MAX_PROTOTXT_BYTES:
        raise ModelError(
            f"{file.name} has {len(file.data):,} bytes; the limit for a .prototxt is {limits.MAX_PROTOTXT_BYTES:,}"
        )
    try:
        return _message(Tokenizer(file.text().split("\n")), "", 0)
    except ParseError as error:
        reason = printable(str(error).rpartition("': ")[2][:100])  # after a copy of the whole line
        raise ModelError(
            f"{file.name} is a Caffe network that is cut short, or has a mistake, "
            f"in line {error.GetLine()} at column {error.GetColumn()}: {reason}"
        ) from None


def _mistake(tokens: Tokenizer, text: str) -> ParseError:
    return tokens.ParseError(text)  # type: ignore[arg-type]


def _message(tokens: Tokenizer, closer: str, depth: int) -> Message:
    if depth > _MAX_DEPTH:
        raise _mistake(tokens, "Blocks nest too deeply.")
    message: Message = {}
    while not (tokens.TryConsume(closer) if closer else tokens.AtEnd()):
        values = message.setdefault(tokens.ConsumeIdentifier(), [])
        tokens.TryConsume(":")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_value(tokens, depth))
                tokens.TryConsume(",")
        else:
            values.append(_value(tokens, depth))
        if not tokens.TryConsume(","):
            tokens.TryConsume(";")
    return message


def _value(tokens: Tokenizer, depth: int) -> str | Message:
    token = tokens.token
    if token.startswith(("'", '"')):
        return tokens.ConsumeString()
    if token not in _CLOSERS and not any(character.isalnum() for character in token):
        raise _mistake(tokens, "Expected a value.")
    tokens.NextToken()
    return _message(tokens, _CLOSERS[token], depth + 1) if token in _CLOSERS else token
