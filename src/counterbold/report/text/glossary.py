"""The terms that a study's page uses, each defined in a sentence or two."""

from counterbold.controls.description import StudyTerms
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.report.content import Content
from counterbold.stats.significance import ALPHA

GENERAL = {
    "counterfactual": "A copy of a real scan, changed so that the model gives another answer. It "
    "shows what the model relies on, and is no real measurement.",
    "edit": "The change from a scan to its counterfactual.",
    "method": "The procedure that makes the edits. The model is what they explain.",
    "explained scans": "The scans for which counterfactuals were made.",
    "training scans": "The scans that the model and the method were fitted to.",
    "attack": "The least change that takes the model to the target, found by following its "
    "gradient. It tricks one model and explains nothing, so the edits should do better.",
    "control": "A check that could show the explanation to be wrong. It is inconclusive if the "
    "data neither pass nor fail it.",
    "gradient": "How much the model's score changes with a small change in each value of a scan. "
    "For a linear model it follows the weights.",
    "guidance": "The part of a method that steers a scan towards the target. Without it, the "
    "method only reproduces the scan.",
    "strength": "The method's setting for how far an edit goes. A higher one gives larger edits.",
    "nuisance": "Something other than the label that can mark a scan: head motion, the site or "
    "scanner, the scan's length, the part of its frames that were censored, or its brain coverage "
    "(the part of its regions that were measured). Age is listed too, but fails no control.",
    "confound": "A nuisance that goes with the label, so that the model may have learnt it in the "
    "label's place.",
    "Haufe's pattern": "How each feature of the real scans varies together with the model's score. "
    "A model may also weight a feature only to cancel noise, which this map leaves out.",
    "SD": "Standard deviation.",
    "size of an edit": "The root mean square of its change, in standard deviations of the original "
    "scan. It has no sign.",
    "sparsity": "The percentage of a scan's values that an edit changed by more than one standard "
    "deviation of the original. Lower is closer.",
}
OF_CLASSIFIERS = {
    "target": "The class that the model is to give the counterfactual.",
    "direction": "The class that the model predicted for a scan, and the target of its edit. It "
    "goes by the prediction, and not by the true class.",
    "flipped": "A scan has flipped if the model puts its counterfactual in the target class.",
    "score": "The number behind the model's decision: how far it favours one class over another.",
    "decision boundary": "Where the model's answer changes from one class to another.",
    "balanced accuracy": "The mean of the classes' recalls, so that a large class counts no more "
    "than a small one.",
    "recall": "The part of a class's real scans that a model puts in that class.",
    "transfer": "Of the scans that the judge did not put in the target class, the part that it "
    "does after the edit. Read it beside the judge's recall: a small edit without transfer only "
    "tricks the model.",
    "group difference": "How the real scans of the true classes differ, with no model involved.",
}
OF_REGRESSORS = {
    "target": "The value that the model is to predict for the counterfactual.",
    "direction": "Whether an edit raises the model's prediction (lower → higher) or lowers it.",
    "flipped": "A scan has flipped, or reached its target, if the model's prediction for its "
    "counterfactual lies within the tolerance of the target.",
    "score": "The model's prediction.",
    "mean absolute error": "How far the predictions lie from the true labels, on average.",
    "effect per unit": "A mean change, divided by how far the edits moved the prediction.",
    "group difference": "How the real scans follow the true label, with no model involved.",
}
OF_FACTORS = {
    "factor": "A few regions and one kind of feature, such as their coupling, that vary together "
    "and that the model responds to.",
    "group factor": "One linear direction for evidence that is spread over many regions. Only its "
    "leading regions are named.",
    "share": "A factor's part in the change of the model's score that an edit brings about.",
    "typical": "A factor's mean in the scans that get the target answer, or in their nearest "
    "subgroup. Its spread is their standard deviation.",
    "personal": "How much of a factor's change is a person's own, and not the group's.",
    "stability": "How often a factor is found again when the training people are resampled.",
    "subtype": "A group of people whose original scans stand clearly apart in the factors, and "
    "whose edits differ in kind from the others'.",
}
OF_SUBTYPES = {
    "separation of subtypes": "The distance between the closest two subtypes, in standard "
    "deviations. Its p value tests it against one population.",
    "agreement of subtypes": "How alike two halves of the people are divided into subtypes, from "
    "0 (chance) to 1 (the adjusted Rand index).",
}
ON_A_PERSONS_PAGE = {
    *("counterfactual", "edit", "target", "score", "decision boundary", "size of an edit", "SD"),
    *("activation", "connection", "Fisher z", "frame", "repeats", "alternative", *OF_FACTORS),
}


def glossary(content: Content) -> dict[str, str]:
    """Define the terms that this study's page uses, in alphabetical order."""
    terms = content.terms
    summary = content.summary
    definitions = GENERAL | (OF_REGRESSORS if terms.is_regressor else OF_CLASSIFIERS)
    definitions |= _of_evaluation(terms) | _of_data(content) | _of_request(content)
    definitions["significant"] = _significant(content)
    if summary.null.draws:
        definitions["corrected p"] = (
            "The larger p value of the two tests behind “significant”. Both are corrected for the "
            "number of comparisons."
        )
    if len(summary.factors):
        definitions |= OF_FACTORS
    if len(summary.factors) and terms.kind.has_time:
        definitions["repeats"] = "How well a factor's value repeats between a scan's two halves."
    if len(summary.subtype_profiles):
        definitions |= OF_SUBTYPES
    return {term: definitions[term] for term in sorted(definitions, key=str.lower)}


def persons_glossary(content: Content) -> dict[str, str]:
    """Define the terms of one person's page, which has none of the cohort's tests."""
    return {term: text for term, text in glossary(content).items() if term in ON_A_PERSONS_PAGE}


def _of_evaluation(terms: StudyTerms) -> dict[str, str]:
    judge = "a ridge regression" if terms.is_regressor else "a support vector machine"
    relatives = "" if terms.has_one_person else ", nor on a relative"
    units = "runs" if terms.has_one_person else "people or families"
    values = "each region's values" if terms.kind.has_time else "the values"
    return {
        "held out": f"A {terms.person} is held out if the model was not trained on that "
        f"{terms.person}{relatives}. Otherwise its accuracy is too high.",
        "fold": f"One round of cross-validation. Each fold has its own model, and other "
        f"{terms.people} are held out in each.",
        "judge": f"A second model, {judge}, fitted to the real scans and true labels of other "
        f"explained {terms.people}. It shows whether an edit convinces more than the first model.",
        "95% interval": "A confidence interval, written as “95%: … to …”. It counts "
        f"{units} as independent, and not scans.",
        "proximity": "100 times an edit's mean squared change, in standard deviations of "
        f"{values} in the original scan. Lower is closer.",
    }


def _of_data(content: Content) -> dict[str, str]:
    summary = content.summary
    kind = summary.features.kind
    definitions = {}
    if kind.has_time:
        definitions["frame"] = "One time point of a scan."
        definitions["connectivity proximity and sparsity"] = (
            "The same two measures for the Pearson correlations between regions. Proximity is then "
            "in units of correlation."
        )
    if kind.has_connections:
        values = MEASURES[kind.measure].plural if isinstance(kind, Matrix) else "correlations"
        definitions["connection"] = f"A pair of regions. Here their values are {values}."
        definitions["connectivity"] = "The mean of a region's connections with all other regions."
    if "edges_flipped" in content.scans:
        definitions["edges flipped"] = "The connections that an edit added to a graph or removed."
    if summary.unit == "Fisher z":
        definitions["Fisher z"] = (
            "A correlation r, as artanh(r). The two are nearly equal for weak correlations."
        )
    if summary.features.has_activation:
        definitions["activation"] = _activation(content)
    if len(summary.clusters):
        definitions["cluster"] = (
            "Significant neighbours that changed with the same sign. Each is tested on its own, "
            "and the cluster's size is not."
        )
    return definitions


def _activation(content: Content) -> str:
    if contrast := content.summary.contrast:
        return f"A region's response to the task: its slope on the contrast {contrast}."
    if content.summary.features.kind.has_time:
        return "A region's mean signal over a block."
    return f"A map's value in a {content.terms.element}."


def _of_request(content: Content) -> dict[str, str]:
    request = content.result.request
    definitions = {}
    if request.alternatives:
        definitions["alternative"] = "A clearly different edit that also reaches the target."
    if request.hold:
        definitions["held variable"] = (
            "A variable, such as the site, whose trace in a scan the edits had to leave unchanged."
        )
    if request.tolerance:
        definitions["tolerance"] = "How near to its target a prediction must come."
    return definitions


def _significant(content: Content) -> str:
    null = content.summary.null
    if not null.draws:
        return (
            "Nothing could be tested in this study. The intervals only say how alike the edits are."
        )
    difference = "The real classes differ there"
    if content.terms.is_regressor:
        difference = "The real scans follow the label there"
    model = "this model and method" if null.name == "refit" else "a simple linear model"
    return (
        f"A change passed two tests. (1) {difference}, in the direction of the edit, by more than "
        "they do anywhere with shuffled labels. (2) It takes a larger part of the edit than it "
        f"would for {model} trained on shuffled labels. With no true effect beyond the nuisances "
        f"allowed for, at most 1 study in {1 / ALPHA:.0f} would show any significant "
        f"{content.terms.element}, and likewise for each other table. What is not significant may "
        "still be used by the model."
    )
