"""What it takes to repeat the work: versions, the seed, hashes, settings and how training went."""

import platform
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from counterbold.errors import listed
from counterbold.report.content import Content
from counterbold.store import fingerprint

LIBRARIES = (
    "counterbold",
    "torch",
    "numpy",
    "scipy",
    "scikit-learn",
    "pandas",
    "nibabel",
    "nilearn",
)
# A heading for each setting. One under (method, key) takes the place of the key's own.
HEADINGS: dict[str | tuple[str, str], str] = {
    "method": "Method, as counterbold names it",
    "retries": "Further tries for a scan that did not flip",
    "folds": "Cross-validation folds",
    "input": "Form of the model's input",
    "draws": "Answers of the model averaged for each scan",
    "strength": "Strength",
    "minutes": "Limit on training, in minutes",
    "max_steps": "Limit on training steps",
    "holds_real_scans": "The saved method holds training scans",
    "donors": "Training scans that regions are taken from",
    # The default method
    "prior": "Model of how real scans vary",
    "usage_from": "What the model uses was measured from",
    "factors": "Factors of a few regions",
    "explained_by_factors": "Part of the model's gap between answers that they close",
    "witness_quality": "Cross-validated correlation of the group factor with the model's answers",
    "witness_heeded": "The model responds to the group factor",
    "personal_reliability": "Reliability of a person's own features",
    # Networks
    "preset": "Size of the networks and their training",
    "window": "Frames that a network sees at once",
    "width": "Channels in the hidden layers",
    "rate": "Learning rate",
    "precision": "Precision of the network's arithmetic",
    "latent": "Channels in the latent code",
    "trained_steps": "Training steps",
    "kept_step": "Training step whose weights were kept",
    "lambda_adv": "Weight of the adversarial loss",
    # Diffusion
    "gaussian_start": "The denoiser builds on a Gaussian model",
    "fine_tuned": "The denoiser was fine-tuned from a saved one",
    "own_weight": "Weight of the new cohort in the fine-tuned Gaussian model",
    "steps": "Steps in the noise schedule",
    "tau": "Step that denoising starts from (τ)",
    "noisy_classifier": "Guided by a second classifier, trained on noisy scans",
    "lambda_p": "Weight of the perceptual distance",
    "lambda_1": "Weight of the L1 distance",
    "c_c": "Weight of the model's gradient, at strength 1",
    "c_d": "Weight of the L1 distance's gradient",
    "cone": "Turn towards a robust classifier's gradient, in degrees",
    "delta_t": "Noise added (ΔT, out of 1,024)",
    "fractions": "Parts of the noise range, each with its own denoiser (F)",
    "cuts": "Times between those parts",
    "phases": "Phases of distillation (P)",
    "distillation": "Distillation",
    "refresh": "A new gradient is taken at each",
    "guide": "The model is shown each",
    "backbone": "Denoiser's network",
    "estimate": "The gradient is taken at",
    "start": "Denoising starts from",
    # CAG
    ("cag", "steps"): "Training steps",
    "updates": "Planned updates of the generator",
    "critic_steps": "Updates of the critic for each of those",
    "batch": "Scans in a batch",
    "beta1": "Adam's first decay rate",
    "blocks": "Residual blocks in the generator",
    "residual": "The generator adds its output to the scan",
    "conditional": "The generator's normalisation depends on the target",
    "identity": "The generator was trained to change a scan of the target class little",
    "lambda_gp": "Weight of the gradient penalty",
    "lambda_cls": "Weight of the critic's class losses",
    "lambda_rec": "Weight of the cycle loss",
    "lambda_c": "Weight of the model's loss",
    # DiVE
    ("dive", "steps"): "Most steps of optimisation for a scan",
    "beta": "Weight of the Kullback–Leibler terms",
    "candidates": "Shifts optimised for each scan",
    "fisher": "Shifts are confined by Fisher information",
    "lambda_x": "Weight of the L1 distance",
    "lambda_z": "Weight of a shift's L1 norm",
    "lambda_div": "Weight of the similarity among shifts",
    # CheXplain
    "styles": "Length of a style vector",
    "noise_channels": "Channels in the generator's noise input",
    "directions": "Style directions ranked",
    "kept": "Style directions kept for each class",
    "references": "Training scans that they were ranked on",
    # D'artagnan
    "lambda_expert": "Weight of the model's loss",
    "lambda_distance": "Weight of the L1 distance",
}
PLAIN_VALUES = {  # by key and value
    ("prior", "fractional"): "a trained diffusion model",
    ("usage_from", "gradients"): "its gradients",
    ("usage_from", "queries"): "its answers to altered scans",
    ("preset", "paper"): "as in the paper",
    ("distillation", "phases"): "in phases",
    ("refresh", "fraction"): "part of the noise range",
    ("backbone", "bolt"): "BolT transformer",
    ("backbone", "unet"): "U-Net",
    ("estimate", "nested"): "an unguided sample",
    ("estimate", "one_shot"): "the denoiser's one-step estimate",
    ("estimate", "noisy"): "the noisy scan, by a second classifier",
    ("start", "noise"): "the scan plus noise",
    ("start", "inversion"): "the scan's deterministic inversion",
    ("input", "fisher_z"): "Fisher z",
}
SHOWN_OTHERWISE = ("seed", "trials", "training", "curves", "model_notes")


def versions() -> str:
    """Name the versions of Python and of the libraries that affect the results."""
    libraries = (f"{name} {version(name)}" for name in LIBRARIES)
    return ", ".join([f"Python {platform.python_version()}", *libraries])


def provenance(content: Content) -> dict[str, object]:
    """Return the versions, the seed and the hashes of the inputs, by their headings."""
    result = content.result
    fits = result.explainer.fits
    entries = {
        "versions": versions(),
        "seed": result.explainer.training.seed,
        "hash of all scans and labels": content.study.get("digest"),
        "hash of the training scans": " ".join(fit.info.digest for fit in fits).strip(),
        "hash of the explained scans": fingerprint([e.before.digest for e in result]),
        "hash of the model's answers": fingerprint(
            [(fit.current_signature or fit.signature).logits for fit in fits]
        ),
        "hash of the regions' names": fingerprint(list(content.summary.names)),
        "task contrast": content.summary.contrast,
        "atlas": result.anatomy.source,
    }
    return {name: value for name, value in entries.items() if value not in (None, "")}


def record_entries(content: Content) -> dict[str, str]:
    """Give the provenance, the method's settings and its training, as plain headings and values."""
    entries = {name.capitalize(): str(value) for name, value in provenance(content).items()}
    explainer = content.result.explainer
    description = explainer.describe()
    limits = {"minutes": explainer.training.minutes, "max_steps": explainer.training.max_steps}
    entries |= _settings(description | limits)
    if trials := description["trials"]:
        outcomes = (f"{trial['flip_rate']:.0%} at {trial['strength']:g}" for trial in trials)
        entries["Validation scans that flipped, by strength"] = listed(outcomes)
    return entries | dict(_denoiser_errors(description.get("training", ())))


def _settings(description: dict[str, Any]) -> dict[str, str]:
    method = description["method"]
    entries = {}
    for key, value in description.items():
        if key in SHOWN_OTHERWISE or value is None:
            continue
        heading = HEADINGS.get((method, key)) or HEADINGS.get(key, key.replace("_", " "))
        entries[heading] = _plain_value(key, value)
        if key == "folds":
            entries[heading] += "; the entries below are those of the first"
    return entries


def _plain_value(key: str, value: object) -> str:
    if isinstance(value, list):  # one for each class
        texts = [_plain_value(key, item) for item in value]
        return texts[0] if len(set(texts)) == 1 else f"{listed(texts)}, by class"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return PLAIN_VALUES.get((key, value), value)
    return f"{value:,}" if isinstance(value, int) else f"{value:g}"


def _denoiser_errors(stages: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """Set each trained denoiser's error beside that of a Gaussian model alone."""
    for stage in stages:
        if not stage.get("gaussian_error"):
            continue
        error = stage["best_error"]
        gain = 1 - error / stage["gaussian_error"]
        yield (
            f"Denoiser {stage['fraction']}: squared error on validation scans",
            f"{error:.4f}, which is {abs(gain):.1%} {'below' if gain >= 0 else 'above'} the "
            f"{stage['gaussian_error']:.4f} of a Gaussian model alone, with the weights of "
            f"training step {stage['best_step']:,} of {stage['step']:,}",
        )
