"""Sizes, counts and tables as every report writes them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ncc.compiler.errors import printable


def megabytes(size_bytes: int) -> str:
    """Write a size in units of 10^6 bytes, with enough decimals that a small one does not read as zero."""
    decimals = max(1, 8 - len(str(abs(size_bytes)))) if size_bytes else 0
    return f"{size_bytes / 1e6:,.{min(decimals, 6)}f} MB"


def size(size_bytes: int) -> str:
    if size_bytes < 1000:
        return f"{size_bytes} B"
    return f"{size_bytes / 1000:.1f} kB" if size_bytes < 999_950 else megabytes(size_bytes)


def percent(share: float) -> str:
    """Write a share so that nearly all is not 100% and nearly none is not 0%."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:,.1%}"


def rate(fps: float) -> str:
    return f"{fps:,.{1 if fps >= 1 else 3}f} fps"


def dims(shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return "unknown shape"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def table(rows: Iterable[Sequence[object]], align: str) -> list[str]:
    """Lay out indented rows. `align` has `<` or `>` for each column. No cell is ever cut short."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return [
        "  " + "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths)).rstrip()
        for row in cells
    ]


def paragraphs(*blocks: Sequence[str]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block)
