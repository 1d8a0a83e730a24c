"""A reply, as the stretches that its reader sorts it into."""

from collections.abc import Iterable
from itertools import groupby
from typing import Literal, NamedTuple

PieceKind = Literal["reasoning", "content", "call", "arguments"]


class Piece(NamedTuple):
    """A stretch of a reply. A call's text is its tool's name, and its arguments follow it."""

    kind: PieceKind
    text: str


def merge_pieces(pieces: Iterable[Piece]) -> list[Piece]:
    """Neighbours of one kind become one. Calls are never neighbours: each has arguments."""
    runs = groupby((piece for piece in pieces if piece.text), lambda piece: piece.kind)
    return [Piece(kind, "".join(piece.text for piece in run)) for kind, run in runs]
