"""Whether a saved fit can be carried on, and with which settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.errors import OptionError
from minippl.results.record import Datum, Record
from minippl.results.result import Result

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_MAY_CHANGE = ("draws", "target_ess", "evidence")


def record_to_resume(model: Bound, fit: Any) -> Record:
    if isinstance(fit, Result):
        record = fit._record
    else:
        from minippl.results.netcdf import read_netcdf

        record = read_netcdf(fit)
    if "state" not in record.resume:
        raise OptionError(f"Cannot resume a fit made by {record.method}, which saves no state of its chains.")
    now = model.record({}, method="", seed=0)
    if now.source.split() != record.source.split():
        raise OptionError("Cannot resume: the model has changed since that fit was made.")
    for name, datum in now.data.items():
        if name not in record.data or not _same(datum, record.data[name]):
            raise OptionError(f"Cannot resume: {name} in the data has changed since that fit was made.")
    return record


def _same(a: Datum, b: Datum) -> bool:
    nulls = [np.flatnonzero(each.missing if each.missing is not None else []) for each in (a, b)]
    if a.values.shape != b.values.shape or not np.array_equal(nulls[0], nulls[1]):
        return False
    return np.array_equal(np.delete(a.values, nulls[0]), np.delete(b.values, nulls[0]), equal_nan=True)


def resumed_settings(record: Record) -> dict[str, Any]:
    """Those of the saved run. Its `draws` become what a partial run still owes, or else as many again."""
    saved = {name: value for name, value in record.settings.items() if name not in _MAY_CHANGE}
    owed = record.settings["draws"] - record.shape[1]
    saved["draws"] = owed if owed > 0 else record.shape[1]
    if record.partial:
        saved |= {name: record.settings.get(name) for name in ("target_ess", "evidence")}
    return saved | {"seed": record.seed}


def require_unchanged(record: Record, settings: Mapping[str, Any]) -> None:
    for name, value in resumed_settings(record).items():
        if name not in _MAY_CHANGE and settings.get(name) != value:
            raise OptionError(
                f"Cannot resume with another {name}: that fit was made with {value!r}.",
                hint="Leave the option out, or start a new run.",
            )
