"""Files that carry their own SHA-256, so that damage never becomes a number.

The writer puts BLANK wherever its format has room. The digest of that content replaces the zeros.
"""

import hashlib

_MARK = b"igmstan-sha256:"
_ZEROS = b"0" * 64
BLANK = _MARK + _ZEROS


def with_checksum(content: bytes | memoryview, ending: bytes = b"") -> bytearray:
    """`content` and then `ending`, with the last BLANK in them filled in."""
    whole = bytearray(content)
    whole += ending
    start = whole.rindex(BLANK) + len(_MARK)
    whole[start : start + len(_ZEROS)] = hashlib.sha256(whole).hexdigest().encode()
    return whole


def is_intact(content: bytes) -> bool | None:
    """Whether the content matches its checksum; None if it has none."""
    if (mark := content.rfind(_MARK)) < 0:
        return None
    start = mark + len(_MARK)
    view, end, digest = memoryview(content), start + len(_ZEROS), hashlib.sha256()
    for part in (view[:start], _ZEROS, view[end:]):
        digest.update(part)
    return digest.hexdigest().encode() == content[start:end]
