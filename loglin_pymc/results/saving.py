"""Results in netCDF files."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import xarray as xr

from ..docstrings import documented
from .posterior import Posterior

type PathLike = str | os.PathLike[str]


@documented
def save(idata: xr.DataTree, path: PathLike) -> None:
    """Write a result to a netCDF file, which carries its table.

    Parameters
    ----------
    path
        The file. One that is already there is replaced only once the new one is complete.

    Returns
    -------
    None
        A write that fails raises an `OSError`.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ll.save(idata, f"{folder}/result.nc")
    """
    Posterior.of(idata)
    with replacing(path) as draft:
        # HDF5 cannot close a file whose write has failed, and crashes later: it writes to memory.
        draft.write_bytes(idata.to_netcdf(engine="h5netcdf"))


def load(path: PathLike) -> xr.DataTree:
    """Read a saved result into memory, and leave its file closed.

    A file in a format newer than this release knows is refused.

    Parameters
    ----------
    path
        A file that `save` wrote, in this release or an earlier one.

    Returns
    -------
    xarray.DataTree
        The result, on which every call works as it did before.

    Examples
    --------
    >>> table = ll.Table([[300, 200], [600, 150]], fixed="A")
    >>> idata = ll.average(table, draws=100, random_seed=1)
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ll.save(idata, f"{folder}/result.nc")
    ...     ll.load(f"{folder}/result.nc").identical(idata)
    True
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {file}.")
    try:
        idata = xr.load_datatree(file, engine="h5netcdf")
    except PermissionError:
        raise
    except OSError as error:
        raise ValueError(f"{file} is damaged, or is not a file that ll.save wrote.") from error
    Posterior.of(idata)
    return idata


def check_destination(path: PathLike) -> Path:
    """The file that a path leads to, if it can be written."""
    file = Path(path).expanduser().resolve()
    if file.exists() and not file.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    if not file.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {file.parent}.")
    if not os.access(file.parent, os.W_OK) or (file.exists() and not os.access(file, os.W_OK)):
        raise PermissionError(f"Cannot write {path}: permission is denied.")
    return file


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` in one step once it is complete."""
    file = check_destination(path)
    draft = file.with_name(f".{uuid4().hex}.part")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if file.exists():
            shutil.copymode(file, draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
