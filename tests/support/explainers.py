"""Explainers that are small enough to fit in a moment."""

import counterbold as cb

BRIEF = {
    "cag": {"max_steps": 400},
    "dime": {"steps": 25, "tau": 8},
    "diffscm": {"steps": 20, "tau": 12},
    "dvce": {"steps": 30, "tau": 12},
    "dive": {"width": 16, "latent": 80, "candidates": 3},
    "latentshift": {"width": 16, "latent": 80},
    "chexplain": {
        "max_steps": 40,
        "width": 16,
        "styles": 32,
        "references": 32,
        "directions": 20,
        "kept": 8,
    },
    "dartagnan": {"max_steps": 500, "width": 16, "latent": 80, "rate": 3e-3},
}


def brief(method, **options):
    return cb.explainer(
        method, **{"max_steps": 3, "window": 48, "device": "cpu"} | BRIEF.get(method, {}) | options
    )
