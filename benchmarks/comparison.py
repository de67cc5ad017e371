"""Every method at a range of strengths, on three real studies and on causes planted in real scans.

    python -m benchmarks.comparison FOLDER [--only STUDY...] [--folds N] [--fid]

FOLDER gets a comparison for each study. Given again, it continues or adds folds.
"""

import argparse
from pathlib import Path

import counterbold as cb
from benchmarks.support.cases import abide, multitask, pain
from benchmarks.support.timing import require_data, sized

# Each row's multiples of the strength that validation chose, and the share of the test scans that
# it explains. The slow methods get fewer scans, and the diffusion methods a closer variant too.
ROWS = {
    "anchored": ("0.25x|0.5x|2x", 1),
    "dreamr": ("0.25x|4x|8x|16x|64x", 1),
    "dreamr:start=inversion": ("4x|8x|16x", 1),
    "diffscm": ("4x|16x", 0.5),
    "dvce": ("4x", 0.4),
    "dvce:tau=25": ("4x|16x", 0.5),
    "dime": ("8x|128x", 0.2),
    "dime:tau=15": ("4x|16x|64x", 0.5),
    "dive": ("16x|64x", 1),
    "latentshift": ("16x|32x|64x", 1),
    "chexplain": ("2x|4x", 1),
    "dartagnan": ("2x|4x|8x", 1),
    "cag": ("0.5x|2x|4x", 1),
    "swap": ("2x|4x|8x", 1),
    "attack": ("16x|64x", 1),
}
ROWS = sized(ROWS, {"anchored": ("2x", 1), "dreamr": ("4x", 1), "cag": ("2x", 0.5)})
UNTUNED = ("anchored", "latentshift", "swap", "attack")  # they search for each edit's size
TUNING_SCANS = 12
TEST_SCANS = {"multitask": 64, "pain": 160, "abide": 100, "causes": 100}  # of a fold
CAUSE_FRAMES, CAUSE_STRIDE = sized((128, 4), (32, 1))


def planted_in_abide():
    """Give each case one of three causes, in a quarter of the regions of ABIDE's real scans."""
    regions = slice(None, None, CAUSE_STRIDE)
    scans = [
        scan
        for scan in abide("diagnosis")
        if scan.frames >= CAUSE_FRAMES and not scan.missing[regions].any()
    ]
    arrays = [scan.array[:CAUSE_FRAMES, regions] for scan in scans]
    base = cb.Cohort.from_arrays(arrays, participants=[scan.participant for scan in scans])
    return cb.simulate("one_of_three", base=base)


def load_study(name):
    """Return a study's cohort, and the truth of any cause that was planted in it."""
    if name == "causes":
        return planted_in_abide()
    if name == "abide":
        return abide("diagnosis"), None
    return {"multitask": multitask, "pain": pain}[name](), None


def method_specs(study):
    """Yield each row as `compare` takes it: at its own strength, and then at the multiples."""
    for row, (multiples, share) in ROWS.items():
        method, _, variant = row.partition(":")
        options = [variant] if variant else []
        options.append(f"scans={round(share * sized(TEST_SCANS[study], 8))}")
        if method not in UNTUNED:
            options.append(f"tune={TUNING_SCANS}")
        spec = f"{method}:{','.join(options)}"
        yield spec
        yield f"{spec},strength={multiples}"


def main():
    require_data()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=TEST_SCANS, default=list(TEST_SCANS))
    parser.add_argument("--folds", type=int, default=2)
    parser.add_argument("--fid", action="store_true")
    options = parser.parse_args()
    for study in options.only:
        cohort, truth = load_study(study)
        comparison = cb.compare(
            cohort,
            options.folder / study,
            method_specs(study),
            folds=options.folds,
            rotate=True,
            truth=truth,
            fid=options.fid,
            **sized({}, {"max_steps": 0, "retries": 0}),
        )
        print(
            comparison.table.filter(
                ["method", "flip_rate", "proximity", "transfer", "strength"]
            ).to_string()
        )


if __name__ == "__main__":
    main()
