"""What was explained, whose scans they are, and whether they are real: a few short facts."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from counterbold.controls.covariates import list_covariates
from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.places import listed_labels
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.errors import counted, format_names, listed
from counterbold.evaluation import metrics
from counterbold.evaluation.regression import describe_changes
from counterbold.methods import METHODS
from counterbold.report.content import FEWEST_PEOPLE, Content
from counterbold.stats.significance import ALPHA

NAMED_CLASSES = 8
COUNTED_CLASSES = 3  # of more, only the total is given
NAMED_PLANTED = 15


class Fact(NamedTuple):
    """A sentence or two under a heading of a word or two."""

    name: str
    text: str


def setting(content: Content) -> list[Fact]:
    """Say what a reader must know of the study before reading its finding."""
    facts = [
        Fact("Simulated", f"{simulation_note(content)} {recovery_in_words(content)}".strip()),
        Fact("Model", _model(content)),
        Fact("Data", f"{describe_scans(content)}."),
        Fact("Groups", _groups(content)),
        Fact("Request", _request(content)),
        Fact("Edits", _edits(content)),
        Fact("Withheld", withheld_in_words(content)),
        Fact("Held out", held_out_in_words(content)),
        Fact("Test", _test(content)),
    ]
    return [fact for fact in facts if fact.text]


def is_simulated(content: Content) -> bool:
    """Tell whether the labels and the effect were made up, in simulated scans or in real ones."""
    return content.result.simulation is not None


def simulation_note(content: Content) -> str:
    """Say that the study is simulated, and where its effect is; "" if it is real."""
    simulation = content.result.simulation
    if simulation is None:
        return ""
    note = "This study is simulated: the scans and the people are not real."
    if simulation.has_real_scans:
        note = "This study is simulated: the scans are real, but their labels were drawn at random."
    n_planted = len(simulation.planted)
    if not n_planted:
        return f"{note} No effect was planted."
    if content.summary.anatomy.is_dense or n_planted > NAMED_PLANTED:
        return f"{note} An effect was planted in {counted(n_planted, content.terms.element)}."
    places = listed_labels(simulation.planted, Anatomy(), n_planted)
    return f"{note} An effect was planted in {places}."


def recovery_in_words(content: Content) -> str:
    """Count the significant regions, planted and not; "" if none was planted or tested."""
    simulation, summary = content.result.simulation, content.summary
    if not simulation or not simulation.planted or summary.null.name == "none":
        return ""
    significant = set(summary.regions.region[summary.regions.significant])
    n_found = len(significant.intersection(simulation.planted))
    n_others = len(significant) - n_found
    others = counted(n_others, f"other {content.terms.element}") if n_others else "no other"
    return f"The test found {n_found:,} of these {len(simulation.planted):,}, and {others}."


def describe_scans(content: Content) -> str:
    """Such as "143 time series of 143 people, with 200 regions"."""
    table, kind = content.scans, content.terms.kind
    n_scans, n_people = table.scan.nunique(), table.participant.nunique()
    if isinstance(kind, Matrix):
        scans = counted(n_scans, "connectivity matrix", "connectivity matrices")
        scans += f" ({MEASURES[kind.measure].plural})"
    elif content.result[0].cut_from:
        scans = counted(n_scans, "block of a task", "task blocks")
    else:
        scans = (
            counted(n_scans, "time series", kind.noun) if kind.has_time else counted(n_scans, "map")
        )
    people = counted(n_people, "person", "people")
    n_families = metrics.units(table).nunique()
    if n_families < n_people:
        people += f" in {counted(n_families, 'family', 'families')}"
    elements = counted(len(content.summary.names), content.terms.element)
    drawn = ", drawn as images" if content.terms.is_drawn else ""
    return f"{scans} from {people}, with {elements}{drawn}"


def held_out_in_words(content: Content) -> str:
    """Say whether the model and the explainer had seen the explained people."""
    terms = content.terms
    model = model_noun(content)
    by_model, by_explainer = count_seen_by_model(content.scans), count_seen_by_explainer(content)
    n_folds = len(content.result.explainer.fits)
    if by_model == 0 and not by_explainer:
        if n_folds > 1:
            return (
                f"In {n_folds} folds, each {terms.person} was explained with a {model} and an "
                "editing method that were trained on others."
            )
        whom = f"these {terms.people}"
        if metrics.units(content.scans).nunique() == 1:
            whom = f"this {terms.person}"
        return f"Neither the {model} nor the editing method was trained on {whom}."
    if by_model is None:
        first = f"Whether the {model} was trained on these {terms.people} is unknown."
    elif not by_model:
        first = f"The {model} was not trained on these {terms.people}."
    elif terms.has_one_person:
        first = f"The {model} was trained on some of these runs, so they were not held out."
    else:
        first = f"The {model} was trained on {by_model:,} of these people, or on their relatives."
    if terms.has_one_person:
        return first
    return f"{first} The editing method was trained on {by_explainer or 'none'} of them."


def withheld_in_words(content: Content) -> str:
    """Say which flipped scans a group-only report leaves out of its maps; "" if none."""
    if not content.withheld:
        return ""
    shown = content.summary.changes.directions
    n_flipped = int((content.scans.status == "flipped").sum())
    n_withheld = n_flipped - sum(map(len, shown.values()))
    sentence = (
        f"The maps and tables leave out {n_withheld:,} of {counted(n_flipped, 'flipped scan')}, "
        f"since fewer than {FEWEST_PEOPLE} people went in their direction."
    )
    lost = sorted({target for _, target in content.withheld} - {target for _, target in shown})
    if lost and not content.terms.is_regressor:
        sentence += f" No map remains for {format_names(f'“{name}”' for name in lost)}."
    return sentence


def model_noun(content: Content) -> str:
    """What to call the model."""
    return "model" if content.terms.is_regressor else "classifier"


def count_labels(content: Content) -> int:
    """Count the distinct true labels. With fewer than two, accuracy means nothing."""
    return metrics.labelled_scans(content.scans).label.nunique()


def count_seen_by_model(table: pd.DataFrame) -> int | None:
    """Count the people whom the model was trained on, or on their relatives; None if unknown."""
    if metrics.is_held_out(table):
        return 0
    if table.trained_on.isna().any():
        return None
    return table.participant[table.trained_on > 0].nunique()


def count_seen_by_explainer(content: Content) -> int | None:
    """Count the explained people whom it was fitted to; None for one person, whose runs count."""
    if content.terms.has_one_person:
        return None
    people_by_fold = [set(fit.info.people) for fit in content.result.explainer.fits]
    return len({e.participant for e in content.result if e.participant in people_by_fold[e.fold]})


def _model(content: Content) -> str:
    classes = [f"“{name}”" for name in content.result.explainer.fits[0].info.classes]
    if content.terms.is_regressor:
        units = f", in {content.label_units}" if content.label_units else ""
        text = f"A model that predicts {content.label or 'a number'}{units}."
    else:
        label = f" ({content.label})" if content.label else ""
        if len(classes) == 2:
            text = f"A classifier that tells {classes[0]} from {classes[1]}{label}."
        elif len(classes) <= NAMED_CLASSES:
            text = f"A classifier of {len(classes)} classes{label}: {listed(classes)}."
        else:
            text = f"A classifier of {len(classes)} classes{label}."
    if content.summary.ignores_time:
        text += " It ignores the order of the frames."
    return text


def _groups(content: Content) -> str:
    if content.terms.is_regressor:
        return "Each edit starts from the value that the model predicts, and not from the true one."
    start = "Scans are grouped by their predicted class, and not by their true one"
    scans = metrics.labelled_scans(content.scans).dropna(subset="predicted")
    if scans.empty:
        return f"{start}, which is unknown."
    groups = [rows for _, rows in scans.groupby("predicted")]
    fewest_people = FEWEST_PEOPLE if content.group_only else 1
    if scans.participant.nunique() < fewest_people:
        return f"{start}."
    if len(groups) > COUNTED_CLASSES or any(
        g.participant.nunique() < fewest_people for g in groups
    ):
        return f"{start}. The two agree in {_count_right(scans)}."
    counts = [f"{_count_right(rows)} predicted “{rows.predicted.iloc[0]}”" for rows in groups]
    return f"{start}. The prediction is right in {listed(counts)}."


def _request(content: Content) -> str:
    """The change that a regressor's edits were asked for, and the one that they reached."""
    if not content.terms.is_regressor:
        return ""
    sentences = describe_changes(content.scans, content.label, content.label_units)
    has_small_group = len(content.summary.changes.directions) < len(sentences)
    return "" if content.group_only and has_small_group else " ".join(sentences)


def _edits(content: Content) -> str:
    """Any method but the default, whatever bound the edits, and how many had alternatives."""
    result = content.result
    sentences = limits_in_words(content)
    if result.explainer.name != "anchored":
        sentences.insert(0, f"They were made by {METHODS[result.explainer.name].description}.")
    if result.request.alternatives:
        n_with = sum(bool(e.alternatives) for e in result)
        sentences.append(f"Another way was found for {n_with:,} of {counted(len(result), 'edit')}.")
    return " ".join(sentences)


def limits_in_words(content: Content) -> list[str]:
    """Say what the edits had to leave alone, and whether they were cut down."""
    request = content.result.request
    sentences = frozen_sentences(content)
    if request.hold:
        sentences.append(f"The edits had to keep the scans' traces of {listed(request.hold)}.")
    if request.fewest_regions:
        sentences.append(f"The edits were cut down to the fewest {content.terms.model_element}s.")
    if request.fewest_connections:
        sentences.append(
            "The fewest connections were asked for. Other sets of as many may do as well."
        )
    return sentences


def frozen_sentences(content: Content) -> list[str]:
    """Say which regions and frames the edits could not change, if any."""
    if content.result.frozen is None:
        return []
    regions, frames = content.result.frozen
    parts = []
    if n_regions := np.count_nonzero(regions):
        parts.append(f"{n_regions:,} of the {counted(regions.size, content.terms.model_element)}")
    if len(frames):
        parts.append(counted(len(frames), "frame"))
    sentences = [f"The edits had to leave {listed(parts)} unchanged."] if parts else []
    if n_regions and content.terms.kind.has_time:
        sentences.append("The coupling of those regions could change only through the others.")
    return sentences


def _count_right(scans: pd.DataFrame) -> str:
    return f"{(scans.label == scans.predicted).sum():,} of {counted(len(scans), 'scan')}"


def _test(content: Content) -> str:
    null = content.summary.null
    if null.name == "none":
        return ""
    adjusted = f", allowing for {list_covariates(null.adjusted)}" if null.adjusted else ""
    return f"Significant means a corrected p ≤ {ALPHA} against shuffled labels{adjusted}."
