"""How well repeated scans are told from different people's, where `participants` are left out.

python -m benchmarks.errors.repeats
"""

import time
import warnings

import numpy as np
import pandas as pd

import counterbold as cb
from benchmarks.support.timing import DATA, Verdicts, require_data, sized


def cut(cohort, parts):
    """Each scan in so many pieces, and whose they are."""
    pieces = [piece for scan in cohort for piece in np.array_split(scan.with_gaps, parts)]
    return pieces, np.repeat(cohort.participants, parts)


def outcome(arrays, people, labels=None, kind="series"):
    """The people who are found, the share of one person's pairs that are joined, and the share of
    scans that are joined to a stranger."""
    with warnings.catch_warnings(action="ignore"):
        apparent = np.array(cb.Cohort.from_arrays(arrays, labels, kind=kind).participants)
    people, is_pair = np.asarray(people), ~np.eye(len(apparent), dtype=bool)
    is_same, is_joined = people[:, None] == people, apparent[:, None] == apparent
    recall = is_joined[is_same & is_pair].mean() if (is_same & is_pair).any() else np.nan
    return len(set(people)), len(set(apparent)), recall, (is_joined & ~is_same).any(1).mean()


def real_cases():
    abide = cb.load(DATA / "abide/timeseries", DATA / "abide/participants.tsv", "diagnosis")
    yield "ABIDE, whole scans", outcome(*cut(abide, 1), abide.labels)
    yield "ABIDE, halves", outcome(*cut(abide, 2), np.repeat(abide.labels, 2))
    files = sorted(DATA.glob("multitask/*.netts.gz"))
    multitask = cb.Cohort.from_arrays([np.loadtxt(file).T for file in files], None, files)
    yield "Multitask, whole runs", outcome(*cut(multitask, 1))
    yield "Multitask, eighths", outcome(*cut(multitask, 8))
    maps = np.load(DATA / "hcp/task_betas.npy")
    table = pd.read_csv(DATA / "hcp/task_betas.tsv", sep="\t")
    drawn = table.groupby("participant_id").sample(random_state=0)
    commonest = table[table.task == table.task.mode()[0]]
    for name, rows in {"one each": drawn, "one task": commonest, "all tasks": table}.items():
        yield f"HCP maps, {name}", outcome(maps[rows.index], rows.participant_id, rows.task, "map")


def main():
    require_data()
    verdicts, cases = Verdicts(), dict(real_cases())
    columns = ["people", "found", "pairs joined", "with a stranger"]
    print(pd.DataFrame.from_dict(cases, "index", columns=columns).round(3).to_string())
    verdicts.check("ABIDE: scans joined to a stranger", cases["ABIDE, whole scans"][3], 0.01)
    verdicts.check("ABIDE: halves that are joined", cases["ABIDE, halves"][2], at_least=0.95)

    rng, people = np.random.default_rng(0), sized(2500, 10)
    maps = rng.standard_normal((people, 4096), np.float32).repeat(4, 0)
    maps += rng.standard_normal(maps.shape, np.float32)
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        cohort = cb.Cohort.from_arrays(maps, kind="map")
    note = f"{len(cohort.people)} of {people} people"
    verdicts.check(f"{len(maps):,} maps (s)", time.perf_counter() - started, 60, note=note)
    verdicts.exit()


if __name__ == "__main__":
    main()
