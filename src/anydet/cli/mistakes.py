"""How a command ends when its user has made a mistake."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from anydet.base.redaction import without_secrets
from anydet_runtime.errors import UserError


@contextmanager
def mistakes_reported() -> Iterator[None]:
    """End on a user's mistake with its message alone."""
    try:
        yield
    except UserError as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"Error: {without_secrets(str(error))}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt as error:
        print(str(error) or "Interrupted.", file=sys.stderr)
        raise SystemExit(130) from None
