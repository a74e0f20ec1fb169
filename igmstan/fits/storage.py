"""A fit on disk: netCDF with ArviZ's groups, plus all that rebuilds the fit. Nothing is pickled.

Arrays are in the group "igmstan". The rest is JSON in the root's attribute "igmstan_fit", where an
object is {"type": its class, "fields": …}. Renaming such a class or field changes the format.
From format 2 a checksum follows the end of the netCDF data, where other readers never look.
"""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from igmstan._support.files import BLANK, is_intact, with_checksum, write_file
from igmstan._support.text import clean_text
from igmstan.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 2
_GROUP = "igmstan"


def write_fit(
    path: str | os.PathLike[str], fit: object, tree: "xr.DataTree", results: Mapping[str, object]
) -> None:
    """Add the fit and its cached `results` to its ArviZ groups, and write them."""
    import xarray as xr

    arrays: dict[str, np.ndarray] = {}
    tree.attrs["igmstan_format"] = FORMAT_VERSION
    tree.attrs["igmstan_fit"] = json.dumps([_encode(fit, arrays), _encode(results, arrays)])
    tree[_GROUP] = xr.Dataset(
        {name: ([f"{name}_{axis}" for axis in range(v.ndim)], v) for name, v in arrays.items()}
    )
    # In memory first: HDF5 can crash when its disk fills.
    write_file(path, with_checksum(tree.to_netcdf(engine="h5netcdf"), BLANK))


def read_fit(path: str | os.PathLike[str], classes: Mapping[str, Callable[..., Any]]) -> Any:
    """Rebuild a fit from `classes` alone."""
    import xarray as xr

    if not Path(path).expanduser().is_file():
        raise InputError(f"Cannot read {path}: there is no such file.")
    try:
        # Before HDF5 sees the file, since damage can hang it.
        if (intact := is_intact(Path(path).expanduser().read_bytes())) is False:
            raise ValueError("it does not match its checksum")
        with xr.open_dataset(Path(path).expanduser(), engine="h5netcdf") as root:
            version, text = int(root.attrs["igmstan_format"]), root.attrs.get("igmstan_fit")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this igmstan reads up to {FORMAT_VERSION}. "
                "Upgrade igmstan."
            )
        if version > 1 and not intact:
            raise ValueError("its checksum is missing")
        stored = xr.load_dataset(Path(path).expanduser(), group=_GROUP, engine="h5netcdf")
        arrays = {str(name): variable.values for name, variable in stored.items()}
        fit, results = _decode(json.loads(str(text)), arrays, classes)
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a fit saved by igmstan, or is damaged ({error})."
        ) from error
    vars(fit).update(results)
    return fit


def _encode(value: object, arrays: dict[str, np.ndarray]) -> object:
    def tagged(kind: str, fields: object) -> object:
        return {"type": kind, "fields": fields}

    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return tagged("array", name)
    if isinstance(value, pd.DataFrame):
        columns = {str(name): _cells(column) for name, column in value.items()}
        ordered = value.select_dtypes("category").items()
        levels = {str(name): [*map(clean_text, own.cat.categories)] for name, own in ordered}
        table = {"index": value.index.tolist(), "columns": columns}
        return tagged("table", table | ({"levels": levels} if levels else {}))
    if dataclasses.is_dataclass(value):
        fields = {
            f.name: _encode(getattr(value, f.name), arrays) for f in dataclasses.fields(value)
        }
        return tagged(type(value).__name__, fields)
    if isinstance(value, Mapping):
        return tagged("dict", {name: _encode(item, arrays) for name, item in value.items()})
    if isinstance(value, tuple | list):
        items = [_encode(item, arrays) for item in value]
        return tagged("tuple", items) if isinstance(value, tuple) else items
    return value.item() if isinstance(value, np.generic) else value


def _cells(column: pd.Series) -> list[object]:
    """Numbers stay numbers; anything else, such as a date, is kept as its text."""
    numeric = column.dtype.kind in "iufb"
    present = zip(column.notna(), column.tolist(), strict=True)
    return [(cell if numeric else clean_text(cell)) if held else None for held, cell in present]


def _decode(
    value: Any, arrays: Mapping[str, np.ndarray], classes: Mapping[str, Callable[..., Any]]
) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays, classes) for item in value]
    if not isinstance(value, dict):
        return value
    kind, fields = value["type"], value["fields"]
    if kind == "array":
        return arrays[fields]
    if kind == "table":
        table = pd.DataFrame(fields["columns"], index=fields["index"])
        for name, levels in fields.get("levels", {}).items():
            table[name] = pd.Categorical(table[name], list(dict.fromkeys(levels)))
        # Such as the standard errors on an edge.
        return table.astype(dict.fromkeys(table.columns[table.isna().all()], float))
    if kind == "tuple":
        return tuple(_decode(fields, arrays, classes))
    decoded = {name: _decode(item, arrays, classes) for name, item in fields.items()}
    return decoded if kind == "dict" else classes[kind](**decoded)
