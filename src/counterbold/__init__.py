"""Counterfactual explanations for fMRI classifiers.

Names are imported when first used, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import Any

# Imported now, or loading the subpackage of that name would later hide the function.
from counterbold.report import report

_HOMES = {
    "Atlas": "data.brain.atlas",
    "Classifier": "classifiers.adapter",
    "Cohort": "data.cohort",
    "Explainer": "explain.explainer",
    "Explanation": "data.explanation",
    "InputError": "errors",
    "Regressor": "classifiers.adapter",
    "Result": "explain.explainer",
    "analyse": "evaluation.analyses",
    "as_graph": "classifiers.graphs",
    "attribute": "methods.attribution",
    "challenge": "controls.challenge",
    "compare": "study.compare.running",
    "evaluate": "evaluation.judge",
    "explainer": "explain.explainer",
    "export": "report.exports",
    "fetch_abide": "io.abide",
    "flatten": "io.flatmaps.drawing",
    "inventory": "evaluation.inventory",
    "jobs": "runtime.jobs",
    "load": "io.load",
    "load_atlas": "io.atlases.loading",
    "load_classifier": "classifiers.builtin.catalogue",
    "load_explainer": "explain.explainer",
    "load_regressor": "classifiers.builtin.catalogue",
    "load_result": "study.checking",
    "probe": "evaluation.probe",
    "score": "evaluation.known_causes",
    "simulate": "simulation.studies",
    "summarize": "stats.nulls",
    "train_classifier": "classifiers.builtin.catalogue",
    "train_regressor": "classifiers.builtin.catalogue",
}
__all__ = ["report"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'counterbold' has no attribute {name!r}")
    return getattr(import_module(f"counterbold.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
