"""Resolution of the `device` setting for torch models."""

from importlib.metadata import version

from riskbench.core.errors import UserError


def resolve_device(device: str) -> str:
    """Return `cpu` or `cuda` for `device`; `auto` selects a GPU if one is available.

    Raises:
        UserError: If `device` is `cuda` and torch finds no GPU.
    """
    # Importing torch takes seconds, so avoid it when the result is already known.
    if device == "cpu" or (device == "auto" and version("torch").endswith("+cpu")):
        return "cpu"
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if device == "cuda":
        raise UserError(
            f"device=cuda, but torch {torch.__version__} finds no GPU. Use device=cpu, or install "
            "a CUDA build of torch on a machine that has one."
        )
    return "cpu"
