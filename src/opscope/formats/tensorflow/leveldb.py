"""Reading a LevelDB table, which is the format of a checkpoint's index.

Damaged content raises ValueError or IndexError.
"""

from __future__ import annotations

from collections.abc import Iterator

from opscope.base.limits import check_expansion

MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_SNAPPY_COMPRESSION = 1
_MAX_SNAPPY_RATIO = 22
"""One copy in Snappy takes at least 3 bytes, and gives at most 64."""
_MAX_BLOCK_BYTES = 1 << 27
_MAX_KEY_BYTES = 4096
_MAX_VARINT_BYTES = 10


def read_table(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each key with its value."""
    if len(content) < _FOOTER_BYTES or not content.endswith(MAGIC):
        raise ValueError("it does not end as a table does")
    # The footer has the start and length of the metaindex block, then those of the index block.
    footer, _ = read_varints(content, len(content) - _FOOTER_BYTES, 4)
    _, _, index_start, index_length = footer
    previous_end = 0
    expanded_bytes = 0
    for _, block_handle in _block_entries(_read_block(content, index_start, index_length)):
        (start, length), _ = read_varints(block_handle, 0, 2)
        if start < previous_end:
            raise ValueError("its blocks overlap")
        previous_end = start + length
        for key, value in _block_entries(_read_block(content, start, length)):
            expanded_bytes += len(key) + len(value)
            check_expansion("the index of the variables", len(content), expanded_bytes)
            yield key, value


def read_varints(content: bytes, offset: int, count: int) -> tuple[list[int], int]:
    """Read `count` variable-length integers. Returns them, and the offset after the last."""
    numbers = []
    for _ in range(count):
        number = 0
        for shift in range(0, 7 * _MAX_VARINT_BYTES, 7):
            byte = content[offset]
            offset += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        else:
            raise ValueError("a number is too long")
        numbers.append(number)
    return numbers, offset


def _read_block(content: bytes, start: int, length: int) -> bytes:
    """A block, decompressed if the byte after it says that it is compressed."""
    block = content[start : start + length]
    if content[start + length] != _SNAPPY_COMPRESSION:
        return block
    import cramjam

    (decompressed_size,), _ = read_varints(block, 0, 1)
    if decompressed_size > min(_MAX_BLOCK_BYTES, _MAX_SNAPPY_RATIO * length):
        raise ValueError("a compressed block claims an impossible size")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise ValueError(str(error)) from None


def _block_entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield a block's keys and values. A key is stored without the prefix that it shares with the last."""
    # A block ends with its restart points and their count, of four bytes each.
    restart_count = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 * (restart_count + 1)
    offset = 0
    key = b""
    while offset < end:
        (prefix_length, suffix_length, value_length), offset = read_varints(block, offset, 3)
        if prefix_length + suffix_length > _MAX_KEY_BYTES:
            raise ValueError("a name is too long")
        value_start = offset + suffix_length
        key = key[:prefix_length] + block[offset:value_start]
        offset = value_start + value_length
        yield key, block[value_start:offset]
