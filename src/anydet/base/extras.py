"""Optional dependencies."""

from importlib.util import find_spec

from anydet_runtime.errors import UserError


def require(extra: str, purpose: str, *modules: str) -> None:
    """Stop with the command that installs `extra`, unless all of `modules` are there."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UserError(
            f"{purpose} needs {' and '.join(missing)}. Install the {extra} extra: "
            f'pip install "anydet[{extra}]", or pip install -e ".[{extra}]" in a clone.'
        )


def require_for_exports(purpose: str, *modules: str) -> None:
    """The export extra would install the CPU's ONNX Runtime over a build for a GPU."""
    require("export-tools" if find_spec("onnxruntime") else "export", purpose, *modules)
