"""Validation and migration of saved fits of formats 1 to 3, which are all ALADYNOULLI's."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from riskbench.data.covariates import Covariates
from riskbench.data.endpoint import Endpoint
from riskbench.data.query import Window
from riskbench.data.record_start import RecordStart
from riskbench.modeling.recalibration import list_recalibration_knots
from riskbench.modeling.saved_state import NamedArrays, encode_state

#: Formats 1 and 2 were saved with recalibration slopes of at least this value.
MIN_SLOPE = 0.05
#: A slope below the first value is six prior standard deviations from 1. A fitted line that flat
#: has the log-odds of the endpoint's mean risk as its intercept, which is below the second value.
FLAT_SLOPE, MAX_FLAT_INTERCEPT = 0.25, -0.5


def migrate_record(
    record: Mapping[str, Any], tensors: NamedArrays
) -> tuple[dict[str, Any], NamedArrays]:
    """Return the `fit.json` and the arrays of format 4, from those of an earlier format."""
    if record["format_version"] == 3 and not _is_record_start(
        record["details"].get("record_start")
    ):
        raise ValueError("details.record_start is missing or invalid")
    terms, mean, scale, levels = (record["covariates"][field.name] for field in fields(Covariates))
    details = record["details"] | ({"draws": [10, 16]} if record["format_version"] == 1 else {})
    covariates = Covariates(tuple(map(tuple, terms)), np.array(mean), np.array(scale), levels)
    state = {
        **{
            key: record[key]
            for key in ("format_version", "death", "seed", "sexes", "follow_up", "diseases")
        },
        "endpoints": tuple(
            Endpoint(entry["name"], tuple(entry["codes"]), tuple(entry["exclude"]), entry["sex"])
            for entry in record["endpoints"]
        ),
        "signatures": record["signatures"],
        "bands": record["bands"],
        "covariates": covariates,
        "details": details,
        "tensors": tensors,
    }
    arrays: NamedArrays = {}
    return {
        "icd_chapters": "",
        "parent_phecodes": record["phecodes"],
        **record,
        "queries": [],
        "age_range": None,
        "columns": {
            name: moments if level is None else None
            for (name, level), *moments in zip(terms, mean, scale, strict=True)
        },
        "measurements": {},
        "record_start": details["record_start"] if record["format_version"] == 3 else None,
        "state": encode_state(state, arrays, lambda value: None),
    }, arrays


def validate_unsigned_record(record: Mapping[str, Any]) -> None:
    """Raise `ValueError` if `record`, of format 1 or 2 and so without a checksum, is invalid."""
    for name, is_valid in _check_consistency(record):
        if not is_valid:
            raise ValueError(f"fit.json was changed after saving: it has an invalid {name}")


def _check_consistency(record: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    """Yield each field of a format 1 or 2 record, and whether riskbench could have written it."""
    is_legacy = set(record["training_people"]) == {"digest", "sums"}
    yield "format_version", record["format_version"] in (1, 2) and is_legacy
    yield "death", record["death"] in ("compete", "censor")
    yield "sexes", record["sexes"] in (["female"], ["male"], ["female", "male"])
    yield "follow_up", _is_integer(record["follow_up"], 0, 200)
    yield "diseases", record["diseases"] == sorted(set(record["diseases"]))
    yield "signatures", _is_integer(record["signatures"], 1, len(record["diseases"]))
    bands, is_paper = record["bands"], record["estimator"] == "aladynoulli_paper"
    yield "bands.first", _is_integer(bands["first"], -1, 200)
    yield "bands.width", _is_integer(bands["width"], 1, 1 if is_paper else 20)
    names = [endpoint["name"] for endpoint in record["endpoints"]]
    yield "endpoints", len(set(names)) == len(names)
    yield from _check_covariates(record["covariates"], record["sexes"])
    details = record["details"]
    yield "details.record_start", "record_start" not in details
    if is_paper:
        yield "details.epochs", _is_integer(details["epochs"], 0, np.inf)
    else:
        yield "details.endpoints_with_cases", set(details["endpoints_with_cases"]) <= set(names)
        yield "details.draws", all(_is_integer(n, 1, 1000) for n in details.get("draws", ()))
        yield "details.recalibration", _is_recalibration(details["recalibration"] or [], len(names))


def _check_covariates(
    covariates: Mapping[str, Any], sexes: list[str]
) -> Iterator[tuple[str, bool]]:
    terms, levels = covariates["terms"], covariates["levels"]
    mean, scale = np.array(covariates["mean"], float), np.array(covariates["scale"], float)
    yield "covariates.mean", len(mean) == len(terms) and bool(np.isfinite(mean).all())
    yield "covariates.scale", len(scale) == len(terms) and all(0 < sd < np.inf for sd in scale)
    names = [name for name, _ in terms]
    indicators = [[name, level] for name in sorted(levels) for level in sorted(levels[name])[1:]]
    is_indicator = np.array([level is not None for _, level in terms], bool)
    yield "covariates.terms", names == sorted(names)
    yield "covariates.levels", indicators == [term for term in terms if term[1] is not None]
    yield "covariates.levels.sex", set(levels.get("sex", ())) <= set(sexes)
    # An indicator with mean p has variance p (1 - p).
    proportion, variance = mean[is_indicator], scale[is_indicator] ** 2
    yield "covariates.mean or scale", np.allclose(variance, proportion * (1 - proportion), 1e-8, 0)


def _is_recalibration(lines: list[Any], endpoint_count: int) -> bool:
    """Return whether each cut-off has a complete horizon grid, with plausible coefficients."""
    keys = {(cutoff, Window(*window)) for cutoff, window, _ in lines}
    expected = {
        (cutoff, knot) for cutoff, window in keys for knot in list_recalibration_knots([window])
    }
    if keys != expected or len(keys) != len(lines):
        return False
    for *_, line in lines:
        coefficients = np.array(line, float)
        if coefficients.shape != (2, endpoint_count) or not np.isfinite(coefficients).all():
            return False
        intercept, slope = coefficients
        if ((slope < MIN_SLOPE) | ((slope < FLAT_SLOPE) & (intercept > MAX_FLAT_INTERCEPT))).any():
            return False
    return True


def _is_record_start(bounds: object) -> bool:
    """Return whether `bounds` has the fields of a `RecordStart`, as non-negative years or None."""
    if not isinstance(bounds, dict) or set(bounds) != {field.name for field in fields(RecordStart)}:
        return False
    years = [value for value in bounds.values() if value is not None]
    return (
        bounds["age"] is not None
        and (bounds["calendar_time"] is None) == (bounds["undated_lookback"] is None)
        and all(isinstance(value, int | float) and 0 <= value < np.inf for value in years)
    )


def _is_integer(value: object, minimum: int, maximum: float) -> bool:
    return isinstance(value, int | float) and value % 1 == 0 and minimum <= value <= maximum
