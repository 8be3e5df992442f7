"""Text files in UTF-8, UTF-16 or Windows-1252, as editors and spreadsheets save them."""

from typing import NamedTuple


class DecodedText(NamedTuple):
    text: str  # without a byte-order mark
    encoding: str
    byte_order_mark: str  # "\ufeff", or empty if the file has none


def decode_text(content: bytes) -> DecodedText:
    from bs4 import UnicodeDammit  # slow to import, and binary formats do not need it

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    return DecodedText(
        text=decoded.unicode_markup or "",
        encoding=decoded.original_encoding or "utf-8",
        byte_order_mark="\ufeff" if decoded.detector.sniffed_encoding else "",
    )


def restore_encoding(content: bytes, original: bytes) -> bytes:
    """Returns UTF-8 `content` with the encoding and the byte-order mark of `original`."""
    decoded = decode_text(original)
    return (decoded.byte_order_mark + content.decode()).encode(decoded.encoding)
