"""Methods: the data, the model, and who was held out from it."""

from typing import Any

from counterbold.classifiers.folds import Folds
from counterbold.data.exclusions import count_exclusions
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.errors import counted, format_shape, listed
from counterbold.evaluation import metrics
from counterbold.report.content import Content
from counterbold.report.text.setting import is_simulated, simulation_note

NETWORKS = {
    "bolt": "a BolT transformer (Bedel et al., 2023)",
    "cnn": "a small convolutional network",
    "vgg16": "a VGG16 network (Simonyan and Zisserman, 2015; Matsui et al., 2022)",
}
FEATURES = {  # of a linear model of series, by family
    "connections": "the Pearson correlations between regions",
    "activation": "each region's activation",
    "response": "each region's value in each frame",
    "pattern": "each region's value in each frame",
    "bands": "each region's power in frequency bands",
    "spectrum": "each region's power spectrum",
    "lags": "the lagged correlations between regions",
    "dynamics": "how much the correlations between regions vary over time",
    "peaks": "each region's highest and lowest values",
    "variance": "each region's variance",
}


def data_sentences(content: Content) -> list[str]:
    """Say what the scans are, and whose."""
    fitted = content.result.explainer.fits[0].info
    people = {person for fit in content.result.explainer.fits for person in fit.info.people}
    n_people = len(people | set(content.scans.participant))
    source = counted(n_people, "person", "people")
    sentences = [f"The data were {_name_scans(content)}, from {source}."]
    if is_simulated(content):
        sentences.insert(0, simulation_note(content))
    if atlas := content.result.anatomy.source:
        sentences.append(f"The atlas was read from {atlas}.")
    if content.terms.kind.has_time:
        sentences += _series_sentences(content)
    elif fitted.is_scaled_by_run:
        sentences.append(f"Each {content.terms.element} was z-scored over the maps of its run.")
    if content.terms.is_drawn:
        sentences.append(
            f"The maps were drawn as images of {format_shape(fitted.shape)} pixels, which the "
            "model saw and the method edited. The changes were then taken back to the maps."
        )
    if excluded := content.study.get("excluded"):
        sentences.append(f"We left out {count_exclusions(excluded)} that could not be used.")
    return sentences


def _series_sentences(content: Content) -> list[str]:
    sentences = []
    repetition_time, *others = {e.tr for e in content.result}
    if repetition_time and not others:
        sentences.append(f"The repetition time was {repetition_time:g} s.")
    marks = content.summary.onset_marks
    if marks.is_block.any():
        sentences.append(
            "The runs were cut into blocks by their events; we call each one a scan. Their frames "
            f"lay from {marks.covered_from.min():.0f} to {marks.covered_to.max():.0f} s after the "
            "event's onset."
        )
    if content.result.explainer.fits[0].info.standardized:
        sentences.append("Each region's time series was z-scored within each scan.")
    elif content.result.explainer.fits[0].info.is_scaled_by_run:
        sentences.append("Each region's time series was z-scored within each run.")
    return sentences


def _name_scans(content: Content) -> str:
    kind = content.summary.features.kind
    elements = counted(len(content.summary.names), content.terms.element)
    if isinstance(kind, Matrix):
        return f"connectivity matrices ({MEASURES[kind.measure].plural}) of {elements}"
    if kind.has_time:
        return f"fMRI time series of {elements}"
    return f"brain maps of {elements}"


def model_sentences(content: Content) -> list[str]:
    """Say what the model is, what it predicts and what it is given."""
    explainer = content.result.explainer
    if content.terms.is_regressor:
        units = f" (in {content.label_units})" if content.label_units else ""
        task = f"predicted {content.label or 'a number'}{units}"
    else:
        label = f" ({content.label})" if content.label else ""
        task = f"classified scans as {listed(explainer.fits[0].info.classes, 'or')}{label}"
    description = explainer.describe()
    sentences = [f"The model {task}.", *_builtin_sentences(content)]
    if form := description.get("input"):
        given = f"a {form}"
        if form in MEASURES:
            given = f"{MEASURES[form].plural}, computed anew for every edit"
        sentences.append(f"It was given each scan as {given}.")
    if names := list(content.result[0].covariates):
        sentences.append(f"It also took {listed(names)}, which the edits left as they were.")
    return [*sentences, *description.get("model_notes", ())]


def _builtin_sentences(content: Content) -> list[str]:
    """Describe a built-in model. Only its author can describe any other."""
    classifier = content.result.explainer.classifier
    if classifier is None:
        return []
    models = [getattr(model, "settings", {}) for model in Folds.of(classifier).models]
    settings = models[0]
    if network := NETWORKS.get(settings.get("name", "")):
        start = ", trained from scratch" if settings.get("pretrained") is False else ""
        return [f"It was {network}{start}."]
    if "linear" not in settings:
        return []
    model = "ridge regression" if content.terms.is_regressor else "ridge classifier"
    features = listed(dict.fromkeys(_name_features(content, fold) for fold in models), "or")
    return [f"It was a {model} on {features}, with its penalty chosen by cross-validation."]


def _name_features(content: Content, settings: dict[str, Any]) -> str:
    kind = content.terms.kind
    if kind.has_time:
        return listed(FEATURES[family] for family in settings["linear"]["families"])
    if content.terms.is_drawn:
        return "the images' pixels"
    return "the connections" if kind.has_connections else "the maps' values"


def split_sentences(content: Content) -> list[str]:
    """Say which scans were explained, and whether the model and the method had seen them."""
    table = content.scans
    fits = content.result.explainer.fits
    terms = content.terms
    scans = counted(table.scan.nunique(), "scan")
    n_units = metrics.units(table).nunique()
    n_people = table.participant.nunique()
    source = counted(n_people, "person", "people")
    if terms.has_one_person:
        source = counted(n_units, "run")
    elif n_units < n_people:
        source += f" in {counted(n_units, 'family', 'families')}"
    sentences = [f"We explained {scans} from {source}."]
    if not metrics.is_held_out(table):
        sentences.append(_not_held_out(content))
    elif len(fits) > 1:
        sentences.append(
            f"In {len(fits)}-fold cross-validation, each scan was explained for the model that had "
            f"not been trained on that {terms.person}."
        )
    else:
        sentences.append("These were held out from the model's training.")
    if len(fits) == 1 and not terms.has_one_person:
        sentences.append(_fitted_to(set(fits[0].info.people), set(table.participant)))
    return sentences


def _not_held_out(content: Content) -> str:
    people = content.terms.people
    if (content.scans.trained_on > 0).any():
        relatives = "" if content.terms.has_one_person else ", or their relatives,"
        return f"Explained {people}{relatives} were among the model's training data."
    return f"It is not known whether the model had been trained on these {people}."


def _fitted_to(training_people: set[str], explained_people: set[str]) -> str:
    opening = "The method that made the edits was fitted to"
    if n_shared := len(training_people & explained_people):
        people = counted(len(training_people), "person", "people")
        return f"{opening} {people}, {n_shared:,} of whom we also explained."
    return f"{opening} {counted(len(training_people), 'other person', 'other people')}."
