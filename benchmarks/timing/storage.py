"""The room that explanations take on disk, and the time to store and to read them.

    python -m benchmarks.timing.storage

Room is in multiples of the explained scans as float32, and counts every file of their folder. The
scans of 1,200 frames and 400 regions are simulated. Times are of those, with a warm cache.
"""

import tempfile
from itertools import count
from pathlib import Path

import counterbold as cb
from benchmarks.support.cases import abide, multitask
from benchmarks.support.timing import DATA, Verdicts, seconds, sized

FRAMES, REGIONS = sized((1200, 400), (32, 10))
EXPLAINED = sized(4, 2)  # scans of each study


def fitted(cohort):
    """Return the default explainer of a cohort, and a few scans that it has not seen."""
    train, test = cohort.split()
    return cb.explainer().fit(train, cb.train_classifier(train)), test[:EXPLAINED]


def room(explainer, scans, **request):
    """Return the size of the stored explanations, and a note of how many edits they hold."""
    with tempfile.TemporaryDirectory() as folder:
        result = explainer.explain(scans, folder=folder, **request)
        n_bytes = sum(file.stat().st_size for file in Path(folder).iterdir())
    n_edits = sum(1 + len(explanation.alternatives) for explanation in result)
    return n_bytes / sum(4 * scan.size for scan in scans), f"{n_edits / len(scans):g} edits a scan"


def check_room(verdicts, name, most, explainer, scans, **request):
    """Print the room that one request takes beside its target."""
    multiple, note = room(explainer, scans, **request)
    verdicts.check(f"{name}, times the input", multiple, most, note=note)


def check_times(verdicts, explanation):
    """Print the milliseconds that each use of the disk takes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "explanation.json"
        explanation.save(path)
        on_disk = explanation.left_in(path)
        content = b"".join(file.read_bytes() for file in Path(folder).iterdir())
        new_paths = (Path(folder) / str(number) for number in count())
        plain_write = seconds(lambda: next(new_paths).write_bytes(content), repeats=25)
        print(f"The system alone takes {1000 * plain_write:.1f} ms to write as many bytes.")
        uses = {
            "Storing an explanation": (lambda: explanation.save(next(new_paths) / path.name), 5),
            "Loading it, with its checksums": (lambda: cb.Explanation.load(path), 5),
            "Reading its original": (lambda: on_disk.original, 1),
            "Reading its counterfactual": (lambda: on_disk.counterfactual, 1),
        }
        for name, (use, most) in uses.items():
            verdicts.check(f"{name}, ms", 1000 * seconds(use, repeats=25), most)


def main():
    verdicts = Verdicts()
    explainer, scans = fitted(cb.simulate(people=24, regions=REGIONS, frames=FRAMES)[0])
    check_times(verdicts, explainer.explain(scans[:1])[0])
    check_room(verdicts, "Every region edited", 2, explainer, scans)
    most_regions = slice(REGIONS // 10, None)
    check_room(verdicts, "A tenth of them", 1.2, explainer, scans, freeze_regions=most_regions)
    if DATA.is_dir():
        explainer, scans = fitted(abide("age_group")[:: sized(5, 1)])
        check_room(verdicts, "ABIDE", 2, explainer, scans)
        check_room(verdicts, "ABIDE, fewest regions", 1.5, explainer, scans, fewest_regions=True)
        explainer, scans = fitted(multitask())
        check_room(verdicts, "Multitask, all targets", 2, explainer, scans, target="all")
    verdicts.exit()


if __name__ == "__main__":
    main()
