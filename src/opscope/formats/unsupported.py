"""Saying what a file is when it is not a model that opscope reads.

A format with `has_magic_bytes` wins over these descriptions, so a new reader need not change them.
"""

from __future__ import annotations

import re

from opscope.base.source import Source, decode_text

_EXPORT_ADVICE = "Export the model to ONNX first, for instance with torch.onnx.export"
_SIGNATURES = (
    (4, b"ORTM", "an ONNX Runtime .ort file. Use the .onnx file that it was made from"),
    (0, b"\x93NUMPY", "a NumPy array, not a model"),
    (0, b"\x1f\x8b", "a gzip archive. Unpack it first"),
    (0, b"\xfd7zXZ", "an xz archive. Unpack it first"),
    (0, b"\x28\xb5\x2f\xfd", "a Zstandard archive. Unpack it first"),
    (257, b"ustar", "a tar archive. Unpack it first"),
)
"""An offset, the magic bytes there, and the description."""

_TORCH_LEGACY_MAGIC = b"\x80\x02\x8a\x0al\xfc\x9cF"
"""The pickled number with which `torch.save` starts a file that is not a zip archive."""
_ZIP_TAIL_BYTES = 65536


def identify(source: Source, head: bytes) -> str | None:
    """Describe a file that has a sure signature, to follow "FILE is". Nothing is unpickled."""
    if not head:
        return "empty (0 bytes)"
    for offset, magic, description in _SIGNATURES:
        if head.startswith(magic, offset):
            return description
    if head.startswith(b"PK\x03\x04"):
        return _identify_zip(source, head)
    if head.startswith(_TORCH_LEGACY_MAGIC):
        return f"a PyTorch checkpoint, which opscope never unpickles. {_EXPORT_ADVICE}"
    # A pickle's protocol, 2 to 5, and then an opcode that starts a frame, a global or a container.
    if re.match(rb"\x80[\x02-\x05][\x95c}\](]", head):
        return (
            f"a Python pickle, such as a PyTorch checkpoint, which opscope never unpickles. {_EXPORT_ADVICE}"
        )
    if not head.strip(b"\0"):
        return "filled with zero bytes at its start, as an unfinished download is"
    return _identify_text(decode_text(head).lstrip())


def describe_unknown(head: bytes) -> str:
    """Describe a file that no reader took, to follow "FILE is"."""
    text = decode_text(head).strip()
    if not text:
        return "empty but for white space"
    # Raw floats have zero bytes as UTF-16 has, and decode to printable CJK characters.
    is_raw_data = b"\0" in head and not text[0].isascii()
    is_undecodable = "\ufffd" in text[:-1]  # `head` may end in the middle of the last character
    if is_raw_data or is_undecodable or not "".join(text.split()).isprintable():
        return f"not a model that opscope can read (it starts with the bytes {head[:8].hex(' ')})"
    if re.search(r"^def load_network\b", text, re.MULTILINE):
        return "a Python script, which is run only with `model_type='trt-network-script'`"
    kind = {"{": "JSON", "[": "JSON", "<": "XML"}.get(text[0], "text")
    return f"{kind} but not a model. It starts: {' '.join(text.split())[:80]}"


def zip_names(source: Source, head: bytes) -> bytes:
    """The parts of a zip archive that hold its members' names: the first header and the directory."""
    return head + source.read(max(0, source.size - _ZIP_TAIL_BYTES), _ZIP_TAIL_BYTES)


def _identify_zip(source: Source, head: bytes) -> str:
    names = zip_names(source, head)
    if re.search(rb"/data\.pkl|/archive_format|serialized_exported_program", names):
        return f"a PyTorch file, which opscope never unpickles. {_EXPORT_ADVICE}"
    if b".npy" in names:
        return "a NumPy .npz archive of arrays, not a model"
    return "a zip archive. Unpack it first"


def _identify_text(text: str) -> str | None:
    """Describe the texts that a failed download leaves in place of a model."""
    if text.startswith(("version https://git-lfs.", "version https://hawser.")):
        real_file = "the file"
        if size := re.search(r"^size (\d{1,20})$", text, re.MULTILINE):
            real_file = f"the {int(size[1]):,}-byte file"
        return f"a Git LFS pointer, not {real_file} itself. Fetch that with: git lfs pull"
    # One of HTML's opening tags, perhaps after a comment or an XML declaration.
    if re.match(r"(<!--.*?-->\s*|<\?xml[^>]*>\s*)?<(!doctype\s+html|html|head|body)\b", text, re.I | re.S):
        page = "an HTML page"
        if title := re.search(r"<title[^>]*>([^<]{1,100})", text, re.IGNORECASE):
            page += f' ("{" ".join(title[1].split())}")'
        return (
            f"{page}, not a model. Download the file itself: "
            "on Hugging Face use /resolve/ in place of /blob/, on GitHub /raw/"
        )
    return None
