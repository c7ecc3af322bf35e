"""The public API, re-exported by `riskbench`. Built-in models import only these names."""

from riskbench.cohorts.external_predictions import YEAR_DECIMALS, read_predictions
from riskbench.core.arrays import TIME_TOLERANCE, Bools, Floats, Ints
from riskbench.core.columns import normalize_column_name
from riskbench.core.errors import ModelError, UserError, format_names
from riskbench.core.hashing import hash_to_uniform
from riskbench.core.notes import Note, Private
from riskbench.core.patterns import match_patterns
from riskbench.core.threads import Map, parallel
from riskbench.core.validation import (
    validate_choice,
    validate_integer,
    validate_list,
    validate_number,
)
from riskbench.core.version import VERSION
from riskbench.data.coded_inputs import GAIL_FACTORS, GAIL_NULLIPAROUS, GAIL_UNKNOWN
from riskbench.data.cohort import Cohort, CohortSource
from riskbench.data.covariates import Covariates, select_covariate_columns
from riskbench.data.eligibility import RiskSet, is_eligible, risk_set
from riskbench.data.endpoint import Endpoint
from riskbench.data.events import Events
from riskbench.data.fingerprint import Fingerprint
from riskbench.data.groups import assign_inner_folds
from riskbench.data.history import History
from riskbench.data.measurement_features import (
    MeasurementFeatures,
    select_measurement_names,
    summarize_measurements,
)
from riskbench.data.measurements import Measurements, MeasurementSummary
from riskbench.data.provenance import TrainingProvenance
from riskbench.data.query import Query, Window, group_windows_by_cutoff
from riskbench.data.record_start import RecordStart
from riskbench.data.task import Protocol, Task
from riskbench.data.units import MMOLL_PER_MGDL, UNIT_PAIRS, list_unit_names, read_numeric_column
from riskbench.deployment import fit, predict
from riskbench.design import protocols, splits, weights
from riskbench.design.selection import Eligibility
from riskbench.evaluation.conformance import NonConforming, check_model
from riskbench.evaluation.evaluator import ModelsFailed, Study
from riskbench.explanation import explain, predict_over_time
from riskbench.modeling.candidate_score import CandidateScore
from riskbench.modeling.landmark_covariates import LandmarkCovariates
from riskbench.modeling.loading import LoadedFit
from riskbench.modeling.model import Context, RiskModel
from riskbench.modeling.recalibration import (
    Recalibration,
    interpolate_between_knots,
    list_recalibration_knots,
)
from riskbench.modeling.saveable import Saveable, require_saveable
from riskbench.modeling.saved_state import SavedState
from riskbench.modeling.signatures import Interpretable, Signatures
from riskbench.modeling.specification import Coefficients, ModelDescription
from riskbench.results import Results, evaluate
from riskbench.scoring.metric_registry import Metrics

__all__ = [
    "GAIL_FACTORS",
    "GAIL_NULLIPAROUS",
    "GAIL_UNKNOWN",
    "MMOLL_PER_MGDL",
    "TIME_TOLERANCE",
    "UNIT_PAIRS",
    "VERSION",
    "YEAR_DECIMALS",
    "Bools",
    "CandidateScore",
    "Coefficients",
    "Cohort",
    "CohortSource",
    "Context",
    "Covariates",
    "Eligibility",
    "Endpoint",
    "Events",
    "Fingerprint",
    "Floats",
    "History",
    "Interpretable",
    "Ints",
    "LandmarkCovariates",
    "LoadedFit",
    "Map",
    "MeasurementFeatures",
    "MeasurementSummary",
    "Measurements",
    "Metrics",
    "ModelDescription",
    "ModelError",
    "ModelsFailed",
    "NonConforming",
    "Note",
    "Private",
    "Protocol",
    "Query",
    "Recalibration",
    "RecordStart",
    "Results",
    "RiskModel",
    "RiskSet",
    "Saveable",
    "SavedState",
    "Signatures",
    "Study",
    "Task",
    "TrainingProvenance",
    "UserError",
    "Window",
    "assign_inner_folds",
    "check_model",
    "evaluate",
    "explain",
    "fit",
    "format_names",
    "group_windows_by_cutoff",
    "hash_to_uniform",
    "interpolate_between_knots",
    "is_eligible",
    "list_recalibration_knots",
    "list_unit_names",
    "match_patterns",
    "normalize_column_name",
    "parallel",
    "predict",
    "predict_over_time",
    "protocols",
    "read_numeric_column",
    "read_predictions",
    "require_saveable",
    "risk_set",
    "select_covariate_columns",
    "select_measurement_names",
    "splits",
    "summarize_measurements",
    "validate_choice",
    "validate_integer",
    "validate_list",
    "validate_number",
    "weights",
]
