"""Download of the ModelNet40 archive into the user's cache directory."""

import hashlib
import os
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import pooch

from pcreg.errors import InputError, OutputError
from pcreg.evaluation.modelnet import open_split
from pcreg.evaluation.running import ProgressCallback
from pcreg.file_errors import FormatError, wrap_file_errors
from pcreg.progress import ProgressEvent

ARCHIVE_NAME = "modelnet40_ply_hdf5_2048.zip"
EXPECTED_CLOUD_SHAPE = (2048, 6)  # points and normals
CHUNK_BYTES = 1 << 18


class Checksum(NamedTuple):
    byte_count: int
    sha256: str


class ArchiveSource(NamedTuple):
    url: str
    checksum: Checksum | None = None  # if unknown, the archive's contents are validated instead


# In order of preference. The second is the original host, which has been unreliable since 2023.
DEFAULT_SOURCES = (
    ArchiveSource(
        "https://huggingface.co/datasets/Msun/modelnet40/resolve/"
        f"d5dc795541800feeb7a4b3bd3142729a0d2adf7a/{ARCHIVE_NAME}",
        Checksum(435_335_111, "f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7"),
    ),
    ArchiveSource(f"https://shapenet.cs.stanford.edu/media/{ARCHIVE_NAME}"),
)


class DownloadProgress:
    """Adapts a ProgressCallback to pooch's progress-bar interface."""

    def __init__(self, progress_callback: ProgressCallback) -> None:
        self._progress_callback = progress_callback
        self.total = self._received_bytes = 0

    def update(self, byte_count: int) -> None:
        self._received_bytes += byte_count
        fraction = min(self._received_bytes / self.total, 1) if self.total else 0
        detail = f"{self._received_bytes / 1e6:.0f} MB"
        self._progress_callback(ProgressEvent(f"downloading {ARCHIVE_NAME}", fraction, detail))

    def reset(self) -> None:
        self._received_bytes = 0

    def close(self) -> None:
        """Do nothing: the caller owns the progress display."""


def fetch_modelnet_archive(progress_callback: ProgressCallback) -> Path:
    """Return the cached archive. If there is none, cache the first download that passes validation."""
    cache_path = Path(os.environ.get("PCREG_CACHE") or pooch.os_cache("pcreg"), ARCHIVE_NAME)
    if cache_path.exists():
        return cache_path
    mirror_url, failures = os.environ.get("PCREG_MODELNET_URL"), []
    with wrap_file_errors(cache_path.parent, OutputError):
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_path.parent) as temporary_directory:
            temporary_path = Path(temporary_directory, ARCHIVE_NAME)
            for source in [ArchiveSource(mirror_url)] if mirror_url else DEFAULT_SOURCES:
                try:
                    download_archive(source, temporary_path, progress_callback)
                except FormatError as error:
                    failures.append(f"{source.url}: {error}")
                else:
                    return temporary_path.replace(cache_path)
    raise InputError(
        f"{'; '.join(failures)}. Get {ARCHIVE_NAME}, or ModelNet40's OFF meshes from modelnet.cs.princeton.edu, "
        "and pass the path with --data or PCREG_DATA; --data synthetic needs no download"
    )


def download_archive(source: ArchiveSource, path: Path, progress_callback: ProgressCallback) -> None:
    """Download to `path` and validate the file. Raises FormatError with the cause of a failure."""
    downloader = pooch.HTTPDownloader(progressbar=DownloadProgress(progress_callback), chunk_size=CHUNK_BYTES)
    try:
        downloader(source.url, path, None)
    except OSError as error:  # includes the errors of requests, whose messages span several lines
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else error.strerror or type(error).__name__
        raise FormatError(f"cannot be downloaded ({cause})") from error
    if source.checksum:
        validate_checksum(path, source.checksum)
    else:
        validate_contents(path)


def validate_checksum(path: Path, expected: Checksum) -> None:
    if (byte_count := path.stat().st_size) != expected.byte_count:
        raise FormatError(f"has {byte_count:,} bytes, expected {expected.byte_count:,}")
    with path.open("rb") as stream:
        if (sha256 := hashlib.file_digest(stream, "sha256").hexdigest()) != expected.sha256:
            raise FormatError(f"has the SHA-256 {sha256}, expected {expected.sha256}")


def validate_contents(path: Path) -> None:
    try:
        cloud_shape = open_split(path, "test").cloud(0).shape
        with zipfile.ZipFile(path) as archive:
            corrupt_member = archive.testzip()
    except Exception as error:  # a corrupt zip raises errors of many types
        raise FormatError("is not the ModelNet40 archive") from error
    if corrupt_member:
        raise FormatError(f"is an archive in which {corrupt_member} is corrupt")
    if cloud_shape != EXPECTED_CLOUD_SHAPE:
        raise FormatError("has shapes that are not 2,048 points with normals")
