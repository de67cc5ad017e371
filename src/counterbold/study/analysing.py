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
from counterbold.study.folder import ANALYSES, FINDINGS, REPLICATES
from counterbold.study.settings import Machine


def stored_findings(out: Path) -> Findings | None:
    return Findings.load(out / FINDINGS) if (out / FINDINGS).exists() else None


def run_analyses(
    out: Path,
    cohort: Cohort,
    explainer: Explainer,
    machine: Machine,
    only: Collection[str] | None = None,
    replicates: int = 1,
) -> None:
    """Add to the stored findings. A replicate has the same split, and the next seed."""
    settings, facts = folder.read(out)
    held_out, seed = facts["held_out"], settings.training.get("seed", 0)
    train = models.without(cohort, held_out.get("", []))
    analyses = analyse(explainer, models.held(cohort, held_out), train, seed)
    say("Running the analyses.")
    findings, others = (stored_findings(out) or Findings()).add(analyses, only), []
    for number in range(2, replicates + 1):
        say(f"Replicate {number}.")
        own = replace(settings, training=settings.training | {"seed": seed + number - 1})
        given = None if models.is_builtin(settings) else explainer.classifier
        others.append(
            models.fit_all(own, cohort, held_out, given, out / REPLICATES / str(number), machine)
        )
    if others:
        findings.tables["agreement"] = analyses.agreement(others)
    tables = findings.tables.items()
    update_files(out, ((f"{ANALYSES}/{name}.tsv", as_tsv(table)) for name, table in tables))
    findings.save(out / FINDINGS)
