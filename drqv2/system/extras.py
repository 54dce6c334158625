"""Imports what only an extra installs."""

import importlib
from typing import Any

from drqv2.errors import UserError


def needed(module: str, purpose: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{purpose} needs {error.name or module}, which is in the extra `{extra}`. "
            f'Run `pip install -e ".[{extra}]"` in the checkout.'
        ) from error
