"""Error messages for the packages that only the model adapters need."""

#: The distribution that provides each top-level module.
_DISTRIBUTIONS = {"lifelines": "lifelines", "sksurv": "scikit-survival"}


def describe_missing_package(error: BaseException) -> str:
    """Return how to install the package whose import raised `error`; "" for any other error."""
    module_name = error.name if isinstance(error, ImportError) else None
    if module_name is None or module_name not in _DISTRIBUTIONS:
        return ""
    distribution = _DISTRIBUTIONS[module_name]
    return (
        f"the package {distribution} is not installed. It is available for Python 3.14, and not "
        f"yet for 3.15: on Python 3.14, run `pip install {distribution}`."
    )
