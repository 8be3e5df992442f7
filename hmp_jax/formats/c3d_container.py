"""The binary layout of a C3D file: its header, parameter records and number formats.

Records are kept as bytes, so that a rewritten file differs only in the parameters that were set.
docs/formats.md explains why no library is used.
"""

import contextlib
import dataclasses
import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from hmp_jax._internal.errors import require

BLOCK_BYTES = 512
MAX_WORD = 2**16 - 1
MAX_DIMENSION = 255
INTEL = 84
DEC = 85
MIPS = 86
# A parameter's data type is its element size in bytes, or -1 for text.
TEXT = -1
INTEGER = 2
FLOAT = 4
_MAGIC_BYTE = 0x50


class Processor(NamedTuple):
    """The byte order and floating-point format of a file."""

    code: int

    @property
    def byte_order(self) -> str:
        return ">" if self.code == MIPS else "<"

    def decode_numbers(self, data: bytes | memoryview, data_type: int) -> np.ndarray:
        """Returns signed integers or floats, without a copy unless they are DEC floats."""
        kind = "f" if data_type == FLOAT else "i"
        values = np.frombuffer(data, f"{self.byte_order}{kind}{data_type}")
        if self.code != DEC or data_type != FLOAT:
            return values
        with np.errstate(invalid="ignore"):  # of a signalling NaN
            return _swap_words(values) / 4

    def encode_numbers(self, values: ArrayLike, data_type: int) -> bytes:
        """The inverse of `decode_numbers`. Integers may be signed or unsigned."""
        values = np.ravel(values)  # a NumPy scalar always has the native byte order
        if data_type != FLOAT:
            return np.rint(values).astype(int).astype(f"{self.byte_order}u{data_type}").tobytes()
        floats = values.astype(f"{self.byte_order}f4", copy=False)
        return (_swap_words(floats * 4) if self.code == DEC else floats).tobytes()


def _swap_words(floats: Float[np.ndarray, " value"]) -> Float[np.ndarray, " value"]:
    """A DEC float is the IEEE float of four times its value, with its 16-bit words exchanged."""
    bits = floats.view("<u4")
    return (bits << 16 | bits >> 16).view("<f4")


class Header(NamedTuple):
    """Words 2 to 12 of the first block."""

    point_count: int
    analog_count: int  # samples of all channels in one frame
    first_frame: int
    last_frame: int
    max_gap: int
    scale: float
    data_block: int
    analog_ratio: int  # samples of one channel in one frame
    fps: float


_HEADER_TYPES = (*[INTEGER] * 5, FLOAT, INTEGER, INTEGER, FLOAT)


class Record(NamedTuple):
    """A group, if `group_id` is negative, or else a parameter of the group `-group_id`."""

    name: bytes
    group_id: int
    is_locked: bool = False
    data_type: int = TEXT
    dimensions: bytes = b""
    data: bytes = b""
    description: bytes = b""


@dataclasses.dataclass
class Container:
    """Everything in a file before its frames. A parameter's key is as in "POINT:RATE"."""

    header: Header
    processor: Processor = Processor(INTEL)
    header_tail: bytes = b""  # the rest of the first block, which contains the header's events
    records: list[Record] = dataclasses.field(default_factory=list)

    def _find_group_ids(self, group: str) -> list[int]:
        name = group.encode()
        groups = (record for record in self.records if record.group_id < 0)
        return [-record.group_id for record in groups if record.name.upper() == name]

    def _find_indices(self, key: str) -> list[int]:
        group, name = key.split(":")
        group_ids = self._find_group_ids(group)
        return [
            index
            for index, record in enumerate(self.records)
            if record.group_id in group_ids and record.name.upper() == name.encode()
        ]

    def find_parameter(self, key: str) -> Record | None:
        """Returns the first record with `key`, or None."""
        return next((self.records[index] for index in self._find_indices(key)), None)

    def _find_parts(self, key: str) -> Iterator[Record]:
        """A list of more than 255 values continues in `key`2, `key`3 and so on."""
        keys = itertools.chain([key], (f"{key}{number}" for number in itertools.count(2)))
        return filter(None, itertools.takewhile(bool, map(self.find_parameter, keys)))

    def get_numbers(self, key: str, *, unsigned: bool = False) -> list[float]:
        """Returns all values, in a flat list that is empty if the parameter is absent."""
        values: list[float] = []
        for part in self._find_parts(key):
            if part.data_type != TEXT:
                numbers = self.processor.decode_numbers(part.data, part.data_type).tolist()
                is_unsigned = unsigned and part.data_type != FLOAT
                values += [n % 256**part.data_type for n in numbers] if is_unsigned else numbers
        return values

    def get_count(self, key: str) -> int:
        """Returns a non-negative integer of any data type, or 0 if it is absent or invalid."""
        value = [*self.get_numbers(key, unsigned=True), 0][0]
        return int(value) if 0 <= value < 2**32 else 0

    def get_strings(self, key: str) -> list[str]:
        strings = []
        for part in self._find_parts(key):
            if part.data_type == TEXT and part.data:
                width = part.dimensions[0] if part.dimensions else 1
                starts = range(0, len(part.data), width)
                strings += [_decode_string(part.data[start : start + width]) for start in starts]
        return strings

    def _set_parameter(self, key: str, data_type: int, shape: Sequence[int], data: bytes) -> None:
        group, name = key.split(":")
        if not self._find_group_ids(group):
            free_ids = set(range(1, 128)) - {abs(record.group_id) for record in self.records}
            require(free_ids, f"The C3D file has no free group ID for {key}.")
            self.records.append(Record(group.encode(), -min(free_ids)))
        if not self._find_indices(key):
            self.records.append(Record(name.encode(), self._find_group_ids(group)[0]))
        for index in self._find_indices(key):
            self.records[index] = self.records[index]._replace(
                data_type=data_type, dimensions=bytes(shape), data=data
            )

    def set_numbers(self, key: str, values: ArrayLike, data_type: int = INTEGER) -> None:
        """An existing parameter of the same size keeps its dimensions, and floats stay floats."""
        shape: Sequence[int] = np.shape(values)
        existing = self.find_parameter(key)
        if existing and math.prod(existing.dimensions) == np.size(values):
            shape = existing.dimensions
            data_type = max(data_type, existing.data_type)
        self._set_parameter(key, data_type, shape, self.processor.encode_numbers(values, data_type))

    def set_string(self, key: str, string: str) -> None:
        self._set_parameter(key, TEXT, [len(string.encode())], string.encode())

    def set_strings(self, key: str, strings: Sequence[str]) -> None:
        encoded = [string.encode() for string in strings]
        width = max(map(len, encoded), default=0)
        for number, part in enumerate(itertools.batched(encoded, MAX_DIMENSION), 1):
            data = b"".join(string.ljust(width) for string in part)
            self._set_parameter(
                f"{key}{number if number > 1 else ''}", TEXT, [width, len(part)], data
            )

    def encode_parameters(self) -> bytes:
        """Returns the parameter section, padded to a multiple of `BLOCK_BYTES`."""
        section = bytearray()
        for record in self.records:
            body = bytes([len(record.description)]) + record.description
            if record.group_id > 0:
                layout = struct.pack("bB", record.data_type, len(record.dimensions))
                body = layout + record.dimensions + record.data + body
            name_length = -len(record.name) if record.is_locked else len(record.name)
            require(
                len(body) + 2 <= MAX_WORD,
                f"The C3D parameter {record.name!r} has {len(body) + 2} bytes; "
                f"the limit is {MAX_WORD}.",
            )
            section += struct.pack("bb", name_length, record.group_id) + record.name
            section += struct.pack(f"{self.processor.byte_order}H", len(body) + 2) + body
        section += bytes(4)  # a record without a name ends the section
        block_count = min(math.ceil((len(section) + 4) / BLOCK_BYTES), MAX_DIMENSION)
        return pad_to_block(bytes([1, _MAGIC_BYTE, block_count, self.processor.code]) + section)

    def encode_header(self) -> bytes:
        """Returns the first block, for a parameter section that starts in the second."""
        words = map(self.processor.encode_numbers, self.header, _HEADER_TYPES)
        return pad_to_block(b"".join([bytes([2, _MAGIC_BYTE]), *words, self.header_tail]))


def _decode_string(data: bytes) -> str:
    """C3D declares no encoding: current software writes UTF-8, and older software Latin-1."""
    with contextlib.suppress(UnicodeDecodeError):
        return data.decode().strip(" \0")
    return data.decode("latin-1").strip(" \0")


def pad_to_block(data: bytes) -> bytes:
    return data + bytes(-len(data) % BLOCK_BYTES)


def parse_container(name: str, content: bytes) -> Container:
    start = (content[0] - 1) * BLOCK_BYTES if content else 0
    require(
        0 < start < len(content) - 4
        and content[1] == _MAGIC_BYTE
        and INTEL <= content[start + 3] <= MIPS,
        f"{name} is not a C3D file, or its header is corrupt.",
    )
    processor = Processor(content[start + 3])
    fields = []
    offset = 2
    for data_type in _HEADER_TYPES:
        (value,) = processor.decode_numbers(
            content[offset : offset + data_type], data_type
        ).tolist()
        fields.append(value & MAX_WORD if data_type == INTEGER else value)
        offset += data_type
    header = Header(*fields)
    # Some writers understate the section's block count, so the frames mark its end.
    data_start = (header.data_block - 1) * BLOCK_BYTES
    end = data_start if data_start > start else start + content[start + 2] * BLOCK_BYTES
    records = list(_parse_records(content[start + 4 : end], processor))
    return Container(header, processor, content[offset:BLOCK_BYTES], records)


def _parse_records(section: bytes, processor: Processor) -> Iterator[Record]:
    """Stops at the first invalid record: some writers leave arbitrary bytes after the last."""
    start = 0
    with contextlib.suppress(struct.error, IndexError):
        while True:
            name_length, group_id = struct.unpack_from("bb", section, start)
            link_offset = start + 2 + abs(name_length)
            (next_record_distance,) = struct.unpack_from(
                f"{processor.byte_order}H", section, link_offset
            )
            if not name_length or not group_id:
                return
            record = Record(section[start + 2 : link_offset], group_id, name_length < 0)
            end = link_offset + 2
            if group_id > 0:
                data_type, rank = struct.unpack_from("bB", section, end)
                dimensions = section[end + 2 : end + 2 + rank]
                data_start = end + 2 + rank
                end = data_start + abs(data_type) * math.prod(dimensions)
                if data_type not in (TEXT, 1, INTEGER, FLOAT) or end > len(section):
                    return
                data = section[data_start:end]
                record = record._replace(data_type=data_type, dimensions=dimensions, data=data)
            yield record._replace(description=section[end + 1 : end + 1 + section[end]])
            if not next_record_distance:
                return
            start = link_offset + next_record_distance
