"""A Methods section that can be pasted into a paper, with its references."""

from importlib.metadata import version

from counterbold.data.brain.places import AAL_CREDIT, anatomy_credit
from counterbold.errors import listed
from counterbold.report.content import Content
from counterbold.report.text.paper import counterfactuals, statistics, study
from counterbold.report.text.paper.references import cited_in

CHECKS = {  # by control; each completes "we checked whether"
    "accuracy": "the model predicted the true labels better than chance",
    "judge": "the edits also moved the second model",
    "attack": "the edits moved the second model more than an adversarial attack did",
    "realism": "the counterfactuals' summary statistics lay among those of real scans",
    "confounds": "the model's score followed a nuisance variable, such as head motion or site",
    "nuisance_shift": "the edits changed what a regression predicted for a nuisance variable",
    "guidance_off": "scans reached their target even if the method was not steered towards it",
    "randomised": "the edits differed from those for a randomised model",
    "shuffled_labels": "the edits differed from those for a model trained on shuffled labels",
    "top_regions": "the most changed regions moved the model's score more than random ones",
    "identity": "each counterfactual stayed nearest to its own original",
    "copies": "counterfactuals copied training scans",
    "halves": "models fitted to two halves of the training data gave similar edits",
    "folds": "the models of different folds gave similar edits",
    "seeds": "two random seeds gave similar edits",
    "strengths": "weaker and stronger edits were similar",
    "simpler": "the edits agreed with simpler maps of importance",
    "planted": "the method recovered effects that were planted in the training scans",
}


def methods_text(content: Content) -> list[str]:
    """Describe the data, the model, the method, the tests and the controls, in paragraphs."""
    paragraphs = [
        [
            *study.data_sentences(content),
            *study.model_sentences(content),
            *study.split_sentences(content),
        ],
        counterfactuals.method_sentences(content),
        counterfactuals.setting_sentences(content),
        [*statistics.metric_sentences(content), *statistics.factor_sentences(content)],
        statistics.inference_sentences(content),
        [*_anatomy_sentences(content), *_comparison_sentences(content)],
        _control_sentences(content),
        _software_sentences(content),
    ]
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def references(content: Content) -> list[str]:
    """List in full the works that `methods_text` cites, in alphabetical order."""
    return cited_in(" ".join(methods_text(content)))


def _anatomy_sentences(content: Content) -> list[str]:
    credit = anatomy_credit(content.result.anatomy)
    if credit is None:
        return []
    atlas = "a reference atlas that we supplied"
    if credit == AAL_CREDIT:
        atlas = f"the {credit.name.removesuffix(')')}; Rolls et al., 2020)"
    elements = f"{content.terms.element.capitalize()}s"
    return [f"{elements} were named after the structures that they lie in or beside, in {atlas}."]


def _comparison_sentences(content: Content) -> list[str]:
    comparison = content.comparison
    if comparison is None:
        return []
    difference = "the difference between the true classes"
    if content.terms.is_regressor:
        difference = "each feature's slope on the true label"
    descriptions = {
        "weights": "the model's weights (its mean gradient)",
        "haufe": "each feature's covariance with the model's score (Haufe et al., 2014)",
        "difference": f"{difference}, unadjusted for nuisance variables",
    }
    maps = [text for key, text in descriptions.items() if key in comparison.names]
    if not maps:
        return []
    return [f"We correlated the mean edit with {listed(maps)}.", comparison.rule]


def _control_sentences(content: Content) -> list[str]:
    """Say what each control that ran checks. Their outcomes are results."""
    controls = content.controls
    checks = [CHECKS[name] for name in controls.control[controls.outcome != "not_run"]]
    if not checks:
        return []
    if len(checks) > 1:
        checks = [f"({number}) {check}" for number, check in enumerate(checks, 1)]
        checks[-1] = f"and {checks[-1]}"
    return [f"As controls, we checked whether {'; '.join(checks)}."]


def _software_sentences(content: Content) -> list[str]:
    seed = content.result.explainer.training.seed
    return [
        f"The analysis used counterbold {version('counterbold')} with PyTorch {version('torch')} "
        f"and scikit-learn {version('scikit-learn')}, and the random seed {seed}.",
        "Counterfactuals describe what the model relies on, and not a cause in the brain.",
    ]
