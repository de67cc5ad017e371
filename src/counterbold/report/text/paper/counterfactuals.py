"""Methods: what the counterfactuals were asked to be, and how they were made."""

from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.errors import counted, listed
from counterbold.evaluation.regression import in_units
from counterbold.explain.strength import WANTED_FLIP_RATE, retry_strengths
from counterbold.explain.targets import Change
from counterbold.methods import METHODS
from counterbold.report.content import Content
from counterbold.report.text.setting import frozen_sentences

SEMIDEFINITE = (
    "Where necessary, edits were projected so that {} came no further from positive semidefinite "
    "than in the original scan."
)
VALIDITY = {
    "correlation": SEMIDEFINITE.format("the correlation matrix"),
    "fisher_z": SEMIDEFINITE.format("tanh(z), with a unit diagonal,"),
    "partial": SEMIDEFINITE.format("the negated matrix, with a unit diagonal,"),
    "covariance": SEMIDEFINITE.format("the covariance matrix"),
    "tangent": "Any symmetric matrix is valid in tangent space, so nothing else was imposed.",
    "binary": "Edges were only added or removed, so each graph stayed binary.",
    "weights": "Weights stayed non-negative, and within ±1, where the original's were.",
}


def method_sentences(content: Content) -> list[str]:
    """Say what a counterfactual is, and how the method makes one."""
    explainer = content.result.explainer
    description = explainer.describe()
    sentences = [
        "A counterfactual is an edited copy of a scan for which the model gives another answer, "
        "the target.",
        _target_sentence(content),
        f"We made counterfactuals by {METHODS[explainer.name].description}.",
    ]
    if description.get("preset") == "compact":
        sentences.append("Its networks and their training were smaller than in the original paper.")
    if "witness_heeded" in description:
        sentences += _stage_sentences(content)
    return sentences


def _target_sentence(content: Content) -> str:
    result = content.result
    requests = {result.request.targets.get(e.scan) for e in result}
    request, *others = requests
    if content.terms.is_regressor:
        return _regressor_target(content, None if others else request)
    if others:
        return "The target class was given for each scan."
    if request is None and len(result.explainer.fits[0].info.classes) == 2:
        return "Each scan's target was the class that the model did not predict."
    if request is None:
        return "Each scan's target was the class that the model ranked second."
    if request == "all":
        return "Each scan was edited towards every class but the predicted one, in turn."
    return f"The target class was {result[0].target}."


def _regressor_target(content: Content, request: object) -> str:
    """request: the one that all scans share, or None."""
    units = content.label_units
    if isinstance(request, Change):
        sign = "plus" if request.amount > 0 else "minus"
        target = f"was the model's prediction {sign} {in_units(abs(request.amount), units)}"
    elif request is None:
        target = "was given for each scan"
    else:
        target = f"was {in_units(float(content.result[0].target), units)}"
    if tolerance := content.result.tolerance:
        target += f", and counted as reached within {in_units(tolerance, units)}"
    return f"The target {target}."


def _stage_sentences(content: Content) -> list[str]:
    """The stages of the default method, as far as they took part."""
    fits = content.result.explainer.fits
    folds = [fit.method.describe() for fit in fits]
    has_gradient = folds[0]["usage_from"] == "gradients"
    sentences = ["It works in stages, and a scan goes on to the next only if it still falls short."]
    if fits[0].version > 1:  # before that, factors were not searched for
        sentences += _factor_sentences(content, [fold["factors"] for fold in folds])
    n_heeded = sum(all(fold["witness_heeded"]) for fold in folds)
    outcome = f"which they did in {n_heeded} of {len(folds)} folds"
    if n_heeded in (0, len(folds)):
        outcome = "which they did" if n_heeded else "which they did not"
    usage = "its gradients" if has_gradient else "its answers to altered scans"
    last_resort = "towards a mixture of training scans that get the target answer"
    if has_gradient:
        prior = "Gaussian" if folds[0]["prior"] == "Gaussian" else "diffusion"
        last_resort = (
            f"along the model's gradient, shaped by a {prior} model of how real scans vary"
        )
    return [
        *sentences,
        "For evidence that is spread over many features, a scan was moved along the group factor, "
        "one linear direction for each answer.",
        "This came from a ridge regression of the model's answers on the training scans, weighted "
        f"towards the features that the model relies on, as {usage} showed them.",
        f"It was used only if trial edits along it moved the model's answer, {outcome}.",
        f"Any scan that still fell short was moved {last_resort}.",
    ]


def _factor_sentences(content: Content, counts: list[int]) -> list[str]:
    """counts: of the factors in each fold."""
    search = (
        "The training scans were searched for factors: features of a few "
        f"{content.terms.model_element}s that vary together, that set some scans apart, and that "
        "change the model's answer when they are moved."
    )
    if not any(counts):
        return [search, "No factor was clear enough to be moved on its own."]
    number = counted(max(counts), "factor")
    if min(counts) < max(counts):
        number = f"{min(counts)} to {number}"
    per_fold = " in each fold" if len(counts) > 1 else ""
    return [
        search,
        f"We found {number}{per_fold}.",
        "Where a scan was atypical of the target in a factor, that factor was moved to the nearest "
        "subgroup of the scans that get the target answer.",
    ]


def setting_sentences(content: Content) -> list[str]:
    """Say how far the edits went, and what they had to leave alone or to obey."""
    return [
        *_strength_sentences(content),
        *frozen_sentences(content),
        *_request_sentences(content),
        *_matrix_sentences(content),
    ]


def _strength_sentences(content: Content) -> list[str]:
    explainer = content.result.explainer
    if content.result.request.fewest_connections:  # it stops at the boundary, at any strength
        return []
    fitted = explainer.fits[0].info
    strengths = sorted({fit.info.strength for fit in explainer.fits})
    sentence = "The strength, a setting that scales how far an edit goes, was "
    sentence += listed((f"{strength:g}" for strength in strengths), "or")
    if len(strengths) > 1:
        sentence += ", depending on the fold"
    sentences = [f"{sentence}."]
    if fitted.trials:
        sentences.append(
            "It was chosen on validation scans, as the one with the smallest edits that took "
            f"{WANTED_FLIP_RATE:.0%} of them to their targets, or else as many as possible."
        )
    has_grid = bool(METHODS[explainer.name].strength_grid)
    if explainer.retries and fitted.strength:
        _, *multiples = retry_strengths(1.0, explainer.retries, both_ways=has_grid)
        factors = listed(f"{multiple:g}" for multiple in multiples)
        sentences.append(
            f"Any scan that missed its target was edited again, at {factors} times that strength."
        )
    return sentences


def _request_sentences(content: Content) -> list[str]:
    request = content.result.request
    elements = f"{content.terms.model_element}s"
    sentences = []
    if request.hold:
        sentences += [
            f"The edits had to leave the scans' traces of {listed(request.hold)} unchanged.",
            "These traces were linear predictors, fitted to the training scans "
            f"{content.terms.given_label}, and any part of an edit that would move them was taken "
            "out.",
            "Where the model's answer could not be changed without them, the scan counted as "
            "having missed its target.",
        ]
    if request.fewest_regions:
        sentences.append(
            f"Each edit was then cut down: its {elements} were ranked by their change, and "
            "bisection found the fewest at the top that still reached the target."
        )
    if request.fewest_connections:
        sentences.append(
            "In place of this full edit, we report the fewest connections whose change just "
            "reached the target, as found by a heuristic search that grew and pruned a set of "
            "them. Where a singular matrix let no connection change alone, it looked for the "
            "fewest regions."
        )
    if request.alternatives:
        sentences.append(
            f"For each scan we also looked for up to {counted(request.alternatives, 'alternative')}"
            ": clearly different edits that reach the target too. They took no part in the "
            "statistics."
        )
    return sentences


def _matrix_sentences(content: Content) -> list[str]:
    kind = content.terms.kind
    if not isinstance(kind, Matrix):
        return []
    diagonal = "edited too" if kind.edits_diagonal else "left as it was"
    return [
        f"Every counterfactual was symmetric, and any diagonal was {diagonal}.",
        VALIDITY[kind.measure],
    ]
