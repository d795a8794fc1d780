"""Transactional file output: either all files are written completely, or none is."""

import filecmp
import os
import shutil
import stat
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

from pcreg.errors import OutputError
from pcreg.file_errors import FormatError, wrap_file_errors
from pcreg.termination import unwind_on_termination
from pcreg.validation import FilePath

TEMPORARY_NAME = ".pcreg-{}.tmp"
DEFAULT_MODE, PRIVATE_MODE = 0o666, 0o600  # before the umask


def validate_output_paths(paths: Iterable[FilePath], inputs: Iterable[FilePath]) -> None:
    """Raise OutputError for an output that could never be written, or is an input or another output."""
    input_identities = {get_file_identity(Path(path)) for path in inputs}
    output_identities, outputs_by_name = set[object](), dict[object, Path]()
    for path in map(Path, paths):
        with wrap_file_errors(path, OutputError):
            target = path.resolve()
            _validate_target(target)
            if (identity := get_file_identity(path)) in input_identities:
                raise FormatError("is an input, and inputs are never overwritten")
            if identity in output_identities:
                raise FormatError("two outputs would be written to this one file")
            name_key = get_file_identity(target.parent), fold_file_name(target.name)
            if (other_path := outputs_by_name.setdefault(name_key, path)) is not path:
                raise FormatError(f"is the same file as the output {other_path} on macOS and Windows")
            if not os.access(target.parent, os.W_OK):
                raise FormatError("its directory cannot be written to")
        output_identities.add(identity)


def _validate_target(target: Path) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        mode = target.stat().st_mode  # raises for a name that is too long, and for a loop of symbolic links
        if not stat.S_ISREG(mode):
            raise FormatError("is a directory" if stat.S_ISDIR(mode) else "is not a regular file")
    if not target.parent.is_dir():
        raise FormatError("its directory does not exist")


def get_file_identity(path: Path) -> object:
    """Return a key that is equal for all paths of one file, including symbolic and hard links."""
    if not path.exists():
        return path.resolve()
    status = path.stat()
    return status.st_dev, status.st_ino


def fold_file_name(name: str) -> str:
    """Remove the differences that the file systems of macOS and Windows ignore: case and Unicode normalization."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def remove_temporary_files(directory: Path) -> None:
    """Delete the temporary files of killed processes. No transaction may be active in `directory`."""
    for temporary_path in directory.glob(TEMPORARY_NAME.format("*")):
        _remove_file(temporary_path)


class FileTransaction:
    """Outputs are written under temporary names, and committed only if the `with` block succeeds.

    A file with different content is replaced only with `force`, and then keeps its permissions.
    """

    def __init__(self, *, force: bool) -> None:
        self._force = force
        self._temporary_paths: dict[Path, Path] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._cleanup.enter_context(unwind_on_termination())
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            if error_type is None:
                self._commit_files()

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        with wrap_file_errors(path, OutputError):
            temporary_path = self._make_temporary_path(path)
            # The replacement of a private file must not be readable by others while it is being written.
            opener = partial(os.open, mode=PRIVATE_MODE if path.exists() else DEFAULT_MODE)
            with open(temporary_path, "x+b", opener=opener) as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if path.exists():
                self._needs_replacement(temporary_path, path.resolve())  # fail before further outputs are computed
            self._temporary_paths[path] = temporary_path

    def _make_temporary_path(self, path: Path) -> Path:
        temporary_path = path.resolve().with_name(TEMPORARY_NAME.format(os.urandom(8).hex()))
        self._cleanup.callback(_remove_file, temporary_path)
        return temporary_path

    def _needs_replacement(self, temporary_path: Path, target: Path) -> bool:
        """Return whether the existing `target` differs. Raises FormatError if it does and may not be replaced."""
        _validate_target(target)
        if filecmp.cmp(temporary_path, target, shallow=False):
            return False
        if not self._force:
            raise FormatError("already exists with different content; use --force to replace it")
        return True

    def _commit_files(self) -> None:
        with ExitStack() as rollback:
            for path, temporary_path in self._temporary_paths.items():
                with wrap_file_errors(path, OutputError):
                    target = path.resolve()
                    try:
                        _create_file(temporary_path, target, rollback)
                    except FileExistsError:
                        if self._needs_replacement(temporary_path, target):
                            self._replace_file(temporary_path, target, rollback)
            rollback.pop_all()

    def _replace_file(self, temporary_path: Path, target: Path, rollback: ExitStack) -> None:
        _copy_permissions(target, temporary_path)
        backup_path = self._make_temporary_path(target)
        rollback.callback(_restore_backup, backup_path, target)
        try:
            backup_path.hardlink_to(target)
        except OSError:  # FAT and some network file systems have no hard links
            target.replace(backup_path)
        temporary_path.replace(target)


def _create_file(temporary_path: Path, target: Path, rollback: ExitStack) -> None:
    """Give the temporary file the name `target`. Raises FileExistsError where a rename would replace a file."""
    rollback.callback(_remove_link, target, temporary_path)
    try:
        target.hardlink_to(temporary_path)
    except FileExistsError:
        raise
    except OSError:  # without hard links, reserve the name by exclusive creation
        target.touch(exist_ok=False)
        rollback.callback(_remove_file, target)
        temporary_path.replace(target)


def _copy_permissions(original_path: Path, new_path: Path) -> None:
    """Copy the owner, group, mode and extended attributes (which include Linux ACLs), as far as is permitted."""
    status = original_path.stat()
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(new_path, -1, status.st_gid)
            os.chown(new_path, status.st_uid, -1)
    with suppress(OSError):  # some file systems have no modes; the file then stays private
        shutil.copystat(original_path, new_path)
        if new_path.stat().st_gid != status.st_gid:  # another group must not inherit the access
            new_path.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
    with suppress(OSError):
        os.utime(new_path)  # copystat has also copied the modification time


def _remove_file(path: Path) -> None:
    with suppress(OSError):  # an error during cleanup must not mask the original one
        path.unlink()


def _remove_link(path: Path, original_path: Path) -> None:
    if get_file_identity(path) == get_file_identity(original_path):
        _remove_file(path)


def _restore_backup(backup_path: Path, target: Path) -> None:
    if backup_path.exists():
        backup_path.replace(target)


@contextmanager
def replace_file(path: Path) -> Iterator[BinaryIO]:
    """Open one file for writing, and atomically replace any existing one if the `with` block succeeds."""
    with FileTransaction(force=True) as transaction, transaction.open(path) as stream:
        yield stream
