"""How well repeated scans are told from different people's, where `participants` are left out.

python -m benchmarks.errors.repeats
"""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import counterbold as cb
from benchmarks.support.timing import DATA, Verdicts, require_data, sized, timed


def cut(cohort, parts):
    """Cut each scan into so many pieces. Returns the pieces, and the person of each."""
    pieces = [piece for scan in cohort for piece in np.array_split(scan.with_gaps, parts)]
    return pieces, np.repeat(cohort.participants, parts)


class Grouping(NamedTuple):
    """How well scans were grouped into people."""

    people: int
    inferred_people: int
    pairs_joined: float  # the share of pairs of one person's scans
    with_a_stranger: float  # the share of scans


def grouping_of(arrays, people, labels=None, kind="series"):
    """Let a cohort infer whose scans these are, and compare that with the true `people`."""
    with warnings.catch_warnings(action="ignore"):
        apparent = np.array(cb.Cohort.from_arrays(arrays, labels, kind=kind).participants)
    people = np.asarray(people)
    is_pair = ~np.eye(len(apparent), dtype=bool)
    is_same, is_joined = people[:, None] == people, apparent[:, None] == apparent
    recall = is_joined[is_same & is_pair].mean() if (is_same & is_pair).any() else np.nan
    with_a_stranger = (is_joined & ~is_same).any(1).mean()
    return Grouping(len(set(people)), len(set(apparent)), recall, with_a_stranger)


def real_cases():
    """Yield a name and a `Grouping` for each real data set."""
    abide = cb.load(DATA / "abide/timeseries", DATA / "abide/participants.tsv", "diagnosis")
    yield "ABIDE, whole scans", grouping_of(*cut(abide, 1), abide.labels)
    yield "ABIDE, halves", grouping_of(*cut(abide, 2), np.repeat(abide.labels, 2))
    files = sorted(DATA.glob("multitask/*.netts.gz"))
    multitask = cb.Cohort.from_arrays([np.loadtxt(file).T for file in files], None, files)
    yield "Multitask, whole runs", grouping_of(*cut(multitask, 1))
    yield "Multitask, eighths", grouping_of(*cut(multitask, 8))
    maps = np.load(DATA / "hcp/task_betas.npy")
    table = pd.read_csv(DATA / "hcp/task_betas.tsv", sep="\t")
    drawn = table.groupby("participant_id").sample(random_state=0)
    commonest = table[table.task == table.task.mode()[0]]
    for name, rows in {"one each": drawn, "one task": commonest, "all tasks": table}.items():
        yield (
            f"HCP maps, {name}",
            grouping_of(maps[rows.index], rows.participant_id, rows.task, "map"),
        )


def main():
    require_data()
    verdicts = Verdicts()
    cases = dict(real_cases())
    print(pd.DataFrame(cases.values(), index=list(cases)).round(3).to_string())
    verdicts.check(
        "ABIDE: scans joined to a stranger", cases["ABIDE, whole scans"].with_a_stranger, 0.01
    )
    verdicts.check(
        "ABIDE: halves that are joined", cases["ABIDE, halves"].pairs_joined, at_least=0.95
    )

    rng = np.random.default_rng(0)
    people = sized(2500, 10)
    maps = rng.standard_normal((people, 4096), np.float32).repeat(4, 0)
    maps += rng.standard_normal(maps.shape, np.float32)
    with warnings.catch_warnings(action="ignore"):
        cohort, seconds = timed(lambda: cb.Cohort.from_arrays(maps, kind="map"))
    note = f"{len(cohort.people)} of {people} people"
    verdicts.check(f"{len(maps):,} maps (s)", seconds, 60, note=note)
    verdicts.exit()


if __name__ == "__main__":
    main()
