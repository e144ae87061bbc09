"""What copies of gigabytes share: a progress bar, and holes in place of zeros."""

import os
from typing import BinaryIO, NoReturn

from tqdm import tqdm

CHUNK = 1 << 20
_ZEROS = bytes(CHUNK)


def progress(label: str, total_bytes: int) -> "tqdm[NoReturn]":
    """A bar on a terminal, and nothing in a log."""
    return tqdm(desc=label, total=total_bytes, unit="B", unit_scale=True, leave=False, disable=None)


def write_sparsely(new_file: BinaryIO, chunk: bytes) -> None:
    if chunk == _ZEROS:
        new_file.seek(CHUNK, os.SEEK_CUR)
    else:
        new_file.write(chunk)
