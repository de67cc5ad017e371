"""The analyses of a fitted study, and the replicates that they compare."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from counterbold.data.cohort import Cohort
from counterbold.evaluation.analyses import analyse
from counterbold.evaluation.findings import Findings
from counterbold.explain.explainer import Explainer
from counterbold.io.writing.export import as_tsv
from counterbold.io.writing.rewriting import update_files
from counterbold.runtime.progress import say
from counterbold.study import folder, models
from counterbold.study.layout import ANALYSES, FINDINGS, REPLICATES
from counterbold.study.partition import held_out_scans, training_scans
from counterbold.study.settings import Machine


def stored_findings(out: Path) -> Findings | None:
    """Load the outcome of a study's analyses, or return None if it has none."""
    return Findings.load(out / FINDINGS) if (out / FINDINGS).exists() else None


def run_analyses(
    out: Path,
    cohort: Cohort,
    explainer: Explainer,
    machine: Machine,
    only: Collection[str] | None = None,
    replicates: int = 1,
) -> None:
    """Run the analyses, or `only` some, and add them to the study's stored findings.

    replicates: how many times in all to train the models, with the same split and successive
        seeds, to see how well their edits agree.
    """
    settings, facts = folder.read(out)
    held_out = facts["held_out"]
    test = held_out_scans(cohort, held_out)
    analyses = analyse(explainer, test, training_scans(cohort, held_out), settings.seed)
    say("Running the analyses.")
    findings = (stored_findings(out) or Findings()).add(analyses, only)

    user_model = None if models.is_builtin(settings) else explainer.classifier
    retrained = []
    for number in range(2, replicates + 1):
        say(f"Replicate {number}.")
        training = settings.training | {"seed": settings.seed + number - 1}
        reseeded = replace(settings, training=training)
        subfolder = out / REPLICATES / str(number)
        retrained.append(models.fit_all(reseeded, cohort, held_out, user_model, subfolder, machine))
    if retrained:
        findings.tables["agreement"] = analyses.agreement(retrained)

    tables = findings.tables.items()
    update_files(out, ((f"{ANALYSES}/{name}.tsv", as_tsv(table)) for name, table in tables))
    findings.save(out / FINDINGS)
