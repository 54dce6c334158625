"""Imports what only an extra installs."""

import importlib
from typing import Any

from drqv2.errors import UserError


def needed(module: str, purpose: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{purpose} needs {error.name or module}, which is in the extra `{extra}`. "
            f'Run `pip install -e ".[{extra}]"` in the checkout.'
        ) from error
    except ImportError as error:
        raise UserError(
            f"{purpose} needs {module}, which is installed but fails to load: {error!s:.200}\n"
            f"Install the extra `{extra}` in a new environment."
        ) from error
