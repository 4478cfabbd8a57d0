"""minippl: Stan's language with discrete parameters and missing data, compiled to native code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from minippl import forking as forking  # it must be in place before any thread of ours imports
from minippl.errors import DataError, InferenceError, MinipplError, ModelError, OptionError
from minippl.version import VERSION as __version__

if TYPE_CHECKING:
    from minippl.api.fit import Fit, load
    from minippl.api.model import Model, fit
    from minippl.api.posterior import Posterior
    from minippl.inference.backend import Backend
    from minippl.workflow.comparison import compare

# Loaded on first use, so that `minippl summary` never pays for the compiler.
_HOMES = {
    "Backend": "minippl.inference.backend",
    "Fit": "minippl.api.fit",
    "Model": "minippl.api.model",
    "Posterior": "minippl.api.posterior",
    "compare": "minippl.workflow.comparison",
    "fit": "minippl.api.model",
    "load": "minippl.api.fit",
}

__all__ = [
    "Backend",
    "DataError",
    "Fit",
    "InferenceError",
    "MinipplError",
    "Model",
    "ModelError",
    "OptionError",
    "Posterior",
    "__version__",
    "compare",
    "fit",
    "load",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'minippl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
