"""Verified, fast MobileViT and iCaRL classifiers for phones, browsers, boards and CUDA.

Names load on first use, so that reading a bundle never imports torch and `--help` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from mvitedge.bench.benchmarking import benchmark
    from mvitedge.bundle import Bundle, open_bundle
    from mvitedge.demonstration.run import demo
    from mvitedge.diagnosis import doctor
    from mvitedge.editing import add, remove, save_results
    from mvitedge.errors import CheckError, InputError, MvitedgeError, SetupError
    from mvitedge.evaluation import evaluate
    from mvitedge.exporting import export
    from mvitedge.inference import Classifier, predict
    from mvitedge.learning.folder import open_learner
    from mvitedge.learning.session import learn
    from mvitedge.packaging.packages import package
    from mvitedge.preprocessing import Overrides, Preprocessing
    from mvitedge.verification import verify

_NAMES_BY_MODULE = {
    "bench.benchmarking": ("benchmark",),
    "bundle": ("Bundle", "open_bundle"),
    "demonstration.run": ("demo",),
    "diagnosis": ("doctor",),
    "editing": ("add", "remove", "save_results"),
    "errors": ("CheckError", "InputError", "MvitedgeError", "SetupError"),
    "evaluation": ("evaluate",),
    "exporting": ("export",),
    "inference": ("Classifier", "predict"),
    "learning.folder": ("open_learner",),
    "learning.session": ("learn",),
    "packaging.packages": ("package",),
    "preprocessing": ("Overrides", "Preprocessing"),
    "verification": ("verify",),
}

__all__ = [
    "Bundle",
    "CheckError",
    "Classifier",
    "InputError",
    "MvitedgeError",
    "Overrides",
    "Preprocessing",
    "SetupError",
    "add",
    "benchmark",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "learn",
    "open_bundle",
    "open_learner",
    "package",
    "predict",
    "remove",
    "save_results",
    "verify",
]


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
