"""The first-generation stick's firmware is in no wheel. It comes out of Intel's last runtime for that stick."""

from __future__ import annotations

import gzip
import http.client
import tarfile
import urllib.error
import urllib.request
import zlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from ncc.compiler.errors import printable
from ncc.runtime.errors import FirmwareError
from ncc.runtime.usb.firmware import MAX_IMAGE_BYTES

ARCHIVE = "l_openvino_toolkit_runtime_raspbian_p_2020.3.355.tgz"
ARCHIVE_URL = f"https://storage.openvinotoolkit.org/repositories/openvino/packages/2020.3.2/{ARCHIVE}"
_MAX_DOWNLOAD_BYTES = 128 * 2**20  # Intel's has 22 MB
_MAX_UNPACKED_BYTES = 2**31
_MAX_MEMBERS = 100_000
_CHUNK_BYTES = 2**20
_SILENCE_SECONDS = 60


def by_hand() -> str:
    return f"fetch {ARCHIVE_URL} elsewhere, and run `ncc firmware install --target ncs --from FILE`"


def download_archive(folder: Path) -> Path:
    path = folder / ARCHIVE
    try:
        with urllib.request.urlopen(ARCHIVE_URL, timeout=_SILENCE_SECONDS) as response, path.open("wb") as file:
            while file.write(response.read(_CHUNK_BYTES)):
                if file.tell() > _MAX_DOWNLOAD_BYTES:
                    raise http.client.HTTPException(f"it has more than {_MAX_DOWNLOAD_BYTES:,} bytes")
            if response.length:
                raise http.client.HTTPException(f"the connection ended {response.length:,} bytes too soon")
    except (OSError, http.client.HTTPException) as error:
        reason = error.reason if type(error) is urllib.error.URLError else error
        raise FirmwareError(f"cannot download {ARCHIVE}: {printable(str(reason))}", fix=by_hand()) from None
    return path


def tar_members(path: Path, names: Collection[str]) -> dict[str, bytes]:
    """Return the first file of each of these names, in whatever folder. Nothing else is kept, and nothing written."""
    found: dict[str, bytes] = {}
    try:
        with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            for count, member in enumerate(archive):
                if count > _MAX_MEMBERS or member.offset_data + member.size > _MAX_UNPACKED_BYTES:
                    raise FirmwareError(f"{printable(str(path))} is far larger than Intel's archive", fix=by_hand())
                name = PurePosixPath(member.name).name
                is_wanted = name in names and name not in found and member.isfile() and member.size <= MAX_IMAGE_BYTES
                if is_wanted and (file := archive.extractfile(member)):
                    found[name] = file.read()
                if len(found) == len(names):
                    break
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise FirmwareError(f"{printable(str(path))} is damaged: {printable(str(error))}", fix=by_hand()) from None
    return found
