"""Saying what a file is when it is not a model that opscope reads.

A format with `has_magic_bytes` wins over these descriptions, so a new reader need not change them.
"""

from __future__ import annotations

import re

from opscope.base.source import Source, decode_text

_EXPORT = "Export the model to ONNX first, for instance with torch.onnx.export"
_MAGIC = (
    (0, b"GGUF", "a GGUF file (llama.cpp). It holds weights but no graph"),
    (4, b"TFL3", "a TensorFlow Lite model. Convert it to ONNX first, for instance with tf2onnx"),
    (4, b"ORTM", "an ONNX Runtime .ort file. Use the .onnx file that it was made from"),
    (0, b"\x93NUMPY", "a NumPy array, not a model"),
    (0, b"\x1f\x8b", "a gzip archive. Unpack it first"),
    (0, b"\xfd7zXZ", "an xz archive. Unpack it first"),
    (0, b"\x28\xb5\x2f\xfd", "a Zstandard archive. Unpack it first"),
    (257, b"ustar", "a tar archive. Unpack it first"),
)


def identify(source: Source, head: bytes) -> str | None:
    """Completes the sentence "FILE is …" for files with a sure signature. Nothing is unpickled."""
    if not head:
        return "empty (0 bytes)"
    for offset, magic, description in _MAGIC:
        if head.startswith(magic, offset):
            return description
    if head.startswith(b"PK\x03\x04"):
        return _identify_zip(source, head)
    if head.startswith(b"\x80\x02\x8a\x0al\xfc\x9cF"):
        return f"a PyTorch checkpoint, which opscope never unpickles. {_EXPORT}"
    if re.match(rb"\x80[\x02-\x05][\x95c}\](]", head):
        return f"a Python pickle, such as a PyTorch checkpoint, which opscope never unpickles. {_EXPORT}"
    if head[4:8] == bytes(4) and re.match(rb'\{\s*["}]', head[8:]):
        return f"a safetensors file. It holds weights but no graph. {_EXPORT}"
    if not head.strip(b"\0"):
        return "filled with zero bytes at its start, as an unfinished download is"
    return _identify_text(decode_text(head).lstrip())


def describe_unknown(head: bytes) -> str:
    """The same, as far as it can be told, for a file that no reader took."""
    text = decode_text(head).strip()
    if not text:
        return "empty but for white space"
    # Raw floats have zero bytes as UTF-16 has, and decode to printable CJK characters.
    is_raw_data = b"\0" in head and not text[0].isascii()
    if is_raw_data or "\ufffd" in text[:-1] or not "".join(text.split()).isprintable():
        return f"not a model that opscope can read (it starts with the bytes {head[:8].hex(' ')})"
    if re.search(r"^def load_network\b", text, re.MULTILINE):
        return "a Python script, which is run only with `model_type='trt-network-script'`"
    kind = {"{": "JSON", "[": "JSON", "<": "XML"}.get(text[0], "text")
    return f"{kind} but not a model. It starts: {' '.join(text.split())[:80]}"


def zip_names(source: Source, head: bytes) -> bytes:
    """The parts of a zip archive that hold its members' names: the first header and the directory."""
    return head + source.read(max(0, source.size - 65536), 65536)


def _identify_zip(source: Source, head: bytes) -> str:
    names = zip_names(source, head)
    if re.search(rb"/data\.pkl|/archive_format|serialized_exported_program", names):
        return f"a PyTorch file, which opscope never unpickles. {_EXPORT}"
    if b".npy" in names:
        return "a NumPy .npz archive of arrays, not a model"
    return "a zip archive. Unpack it first"


def _identify_text(text: str) -> str | None:
    if text.startswith(("version https://git-lfs.", "version https://hawser.")):
        size = re.search(r"^size (\d{1,20})$", text, re.MULTILINE)
        real = f"the {int(size[1]):,}-byte file" if size else "the file"
        return f"a Git LFS pointer, not {real} itself. Fetch that with: git lfs pull"
    if re.match(r"(<!--.*?-->\s*|<\?xml[^>]*>\s*)?<(!doctype\s+html|html|head|body)\b", text, re.I | re.S):
        title = re.search(r"<title[^>]*>([^<]{1,100})", text, re.IGNORECASE)
        named = f' ("{" ".join(title[1].split())}")' if title else ""
        return (
            f"an HTML page{named}, not a model. Download the file itself: "
            "on Hugging Face use /resolve/ in place of /blob/, on GitHub /raw/"
        )
    return None
