"""Optional dependencies."""

from importlib.util import find_spec

from anydet.errors import UserError


def require(extra: str, purpose: str, *modules: str) -> None:
    """Stop with the command that installs `extra`, unless all of `modules` are there."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UserError(
            f"{purpose} needs {' and '.join(missing)}. Install the {extra} extra: "
            f'pip install "anydet[{extra}]", or pip install -e ".[{extra}]" in a clone.'
        )
