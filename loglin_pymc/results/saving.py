"""Results in netCDF files."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import xarray as xr

from .draws import read_record

type PathLike = str | os.PathLike[str]


def save(idata: xr.DataTree, path: PathLike) -> None:
    """Write a result to a netCDF file. A file already there is replaced only if that succeeds."""
    read_record(idata)
    with replacing(path) as draft:
        idata.to_netcdf(draft, engine="h5netcdf")


def load(path: PathLike) -> xr.DataTree:
    """Read a saved result into memory, and leave its file closed."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {file}.")
    try:
        idata = xr.load_datatree(file, engine="h5netcdf")
    except PermissionError:
        raise
    except OSError as error:
        raise ValueError(f"{file} is damaged, or is not a file that ll.save wrote.") from error
    read_record(idata)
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
