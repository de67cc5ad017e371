"""What a paper needs to repeat the work: a methods paragraph, references, versions and hashes."""

import platform
from importlib.metadata import version

import pandas as pd

from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.evaluation import metrics
from counterbold.methods import METHODS
from counterbold.report.content import Content
from counterbold.stats.summary import Summary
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
MODELS = {
    "connectivity": "a ridge classifier of Pearson correlations",
    "pattern": "a ridge classifier of activity patterns",
    "bolt": "a BolT transformer (Bedel et al., 2023)",
    "cnn": "a small convolutional network",
    "vgg16": "a VGG16 network, as in Matsui et al. (2022)",
}
SEMIDEFINITE = (
    "An edit that took {} further from positive semidefinite than the original was projected "
    "back onto the matrices that are not."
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
REFERENCES = {
    "Bedel and Çukur, 2023": "Bedel and Çukur (2023). DreaMR: Diffusion-driven Counterfactual "
    "Explanation for Functional MRI.",
    "Bedel et al., 2023": "Bedel et al. (2023). BolT, a fused-window transformer.",
    "Matsui et al.": "Matsui, Taki, Pham, Chikazoe and Jimura (2022). CAG, the counterfactual "
    "activation generator.",
    "Choi et al., 2018": "Choi et al. (2018). StarGAN.",
    "Jeanneret et al.": "Jeanneret, Simon and Jurie (2022). DiME.",
    "Sanchez and Tsaftaris": "Sanchez and Tsaftaris (2022). DiffSCM.",
    "Augustin et al.": "Augustin, Boreiko, Croce and Hein (2022). DVCE.",
    "Rodríguez et al.": "Rodríguez et al. (2021). DiVE.",
    "Cohen et al.": "Cohen et al. (2021). LatentShift.",
    "Atad et al.": "Atad et al. (2022). CheXplain.",
    "Reynaud et al.": "Reynaud et al. (2022). D'artagnan.",
    "Winkler et al., 2014": "Winkler, Ridgway, Webster, Smith and Nichols (2014). Permutation "
    "inference for the general linear model.",
    "Winkler et al., 2015": "Winkler, Webster, Vidaurre, Nichols and Smith (2015). Multi-level "
    "block permutation.",
}


def methods_paragraph(content: Content) -> str:
    """Describe the model, the method, the tests and the controls in a paragraph for a paper."""
    sentences = [
        *_explanation_sentences(content),
        *_matrix_sentences(content.summary),
        *_test_sentences(content),
        *_control_sentences(content.controls),
        "Proximity and sparsity follow DreaMR (Bedel and Çukur, 2023).",
        "The results describe the model, not a cause in the brain.",
    ]
    return " ".join(sentences)


def _explanation_sentences(content: Content) -> list[str]:
    explainer = content.result.explainer
    table = content.scans
    fit = explainer.fits[0]
    classifier = getattr(fit.method, "classifier", None)
    builtin_name = getattr(classifier, "settings", {}).get("name") or ""
    model = MODELS.get(builtin_name, "the classifier")
    if builtin_name == "connectivity" and not content.summary.features.kind.has_time:
        model = "a ridge classifier of the connections"
    if not fit.info.classes:
        model = "a ridge regression" if builtin_name else "the regressor"
        model += f" that predicts {content.label}" if content.label else ""
    scans = f"{table.scan.nunique()} scans of {table.participant.nunique()} people"
    if len(explainer.fits) > 1:
        scans += f", each by the model of the one of {len(explainer.fits)} folds that held it out"
    attempts = table[table.status != "already_target"]
    return [
        f"We explained {model} with counterbold {version('counterbold')}.",
        *_model_sentences(content),
        f"For {scans}, we made counterfactuals by {METHODS[explainer.name].description}, at "
        f"strength {fit.info.strength:g} with up to {explainer.retries} retries; "
        f"{(attempts.status == 'flipped').sum()} of {len(attempts)} reached their target.",
        "Their changes were averaged within each person and then over people, for each direction "
        "of change, with 95% t intervals.",
    ]


def _model_sentences(content: Content) -> list[str]:
    """What the model took beside or in place of the scans, and anything odd about its answers."""
    description = content.result.explainer.describe()
    sentences = []
    if form := description.get("input"):
        given = f"a {form}"
        if form in MEASURES:
            given = f"{MEASURES[form].plural}, computed anew for every edit"
        sentences.append(f"The model was given each scan as {given}.")
    if names := list(content.result[0].covariates):
        sentences.append(
            f"The model also took {', '.join(names)}, which kept each scan's own values throughout."
        )
    return [*sentences, *description.get("model_notes", ())]


def _matrix_sentences(summary: Summary) -> list[str]:
    kind = summary.features.kind
    if not isinstance(kind, Matrix):
        return []
    diagonal = "edited too" if kind.edits_diagonal else "left as it was"
    return [
        f"Each scan was a matrix over {kind.regions} regions ({MEASURES[kind.measure].plural}), "
        f"and changes in connections are given as {summary.unit}.",
        f"Every counterfactual was symmetric, and any diagonal was {diagonal}.",
        VALIDITY[kind.measure],
    ]


def _test_sentences(content: Content) -> list[str]:
    summary = content.summary
    null = summary.null
    sentences = []
    if contrast := summary.contrast:
        sentences += [f"Activation was the slope on the task contrast {contrast}."]
    if null.draws:
        first_test = "the true classes differed there by more than the largest difference"
        surrogate = "a nearest-mean classifier"
        if metrics.is_of_regressor(content.scans):
            first_test = "the scans followed the label there more closely than anywhere"
            surrogate = "each feature's slope"
        refitted = surrogate if null.name == "surrogate" else "the model and the method"
        sentences += [
            f"An effect counted as significant if {first_test} "
            "under permuted labels (family-wise error 5%), and its share of the "
            f"mean change exceeded those after refitting {refitted} to permuted labels (5%, with "
            "Šidák's correction over the effects that passed the first test).",
        ]
    if any(view[1] == "activation" for _, view in null.draws):
        sentences += [
            "A change in activation of at least half the largest among those effects was given "
            "that one's share.",
        ]
    if len(summary.clusters):
        sentences += [
            "Significant neighbours of one sign (voxels that shared a face or an edge) were "
            "reported as a cluster; its extent was not tested.",
        ]
    if null.adjusted:
        sentences += [
            "Nuisances were regressed out of the labels and the features, measurements as "
            "B-splines of their ranks. The labels' residuals were then permuted (Smith's "
            "procedure; Winkler et al., 2014) in exchangeability blocks (Winkler et al., 2015), "
            "with a statistic that is robust to unequal variances.",
        ]
    return [*sentences, null.description]


def _control_sentences(controls: pd.DataFrame) -> list[str]:
    outcomes = [
        f"{', '.join(rows.control).replace('_', ' ')} ({outcome})"
        for outcome, rows in controls.groupby("outcome")
        if outcome != "not_run"
    ]
    return [f"The controls were {'; '.join(outcomes)}."] if outcomes else []


def references(content: Content) -> list[str]:
    """List the works that the methods paragraph cites."""
    paragraph = methods_paragraph(content)
    return [full for cited, full in REFERENCES.items() if cited in paragraph]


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
