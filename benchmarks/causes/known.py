"""The default method on known causes, on causes planted in real scans, and on the twin tests.

    python -m benchmarks.causes.known [--only PART...] [--access HOW...] [--seeds N...] [--scans N]

A part is a cause, "abide", "twins" or "twins:NAME". "one_of_three:map" and "one_of_three:matrix"
are the same cause in those kinds of scan. Each simulated study has 400 scans to fit and 100 to
explain, of 128 frames and 32 regions.
"""

import pandas as pd

from benchmarks.support.causes import (
    CAUSES,
    PLANTED_IN_ABIDE,
    anchored_figures,
    make_study,
    parser_for,
    show,
)
from benchmarks.support.timing import Verdicts, sized
from counterbold.runtime.progress import quietly
from tests.support import twins

STATIC_CAUSES = [
    f"{cause}:{kind}" for kind in ("map", "matrix") for cause in ("one_of_three", "exactly_one")
]
PARTS = (*CAUSES, *STATIC_CAUSES, PLANTED_IN_ABIDE, "twins")
TWIN_MODELS = {
    "gradient": twins.exact,
    "scores": twins.without_gradient,
    "decisions": twins.decisions_only,
}


def cause_rows(name, options):
    """Yield the figures of one study, for each seed and each access to the model."""
    for seed in options.seeds:
        study = make_study(name, seed).with_fewer_scans(options.scans)
        for access in options.access:
            classifier = study.classifier(access)
            yield {"part": name, "access": access} | anchored_figures(study, classifier)


def twin_rows(name, options):
    """Yield one twin's ratio of unused to used evidence, with each of its sides used in turn."""
    for seed in options.seeds:
        for access in options.access:
            for side in (0, 1):
                build = TWIN_MODELS[access]
                ratio, flipped = twins.twin_ratio(name, side, build, seed, people=sized(240, 40))
                keys = {"part": name, "side": side, "access": access}
                yield keys | {"ratio": ratio, "flipped": flipped}


def check_causes(verdicts, means):
    """Hold each study's mean figures to their targets."""
    for (part, access), row in means.iterrows():
        title = f"{part}, {access}"
        verdicts.check(f"{title}: flipped", row.flipped, at_least=0.99)
        verdicts.check(f"{title}: inside", row.inside, at_least=0.8 if part == "burst" else 0.9)
        if part == PLANTED_IN_ABIDE:
            verdicts.check(f"{title}: recovered", row.recovered, at_least=0.7)
        else:
            verdicts.check(f"{title}: |closed − 1|", abs(row.closed - 1), at_most=0.15)


def main():
    parser = parser_for(__doc__, PARTS)
    parser.add_argument("--access", nargs="+", default=["gradient", "scores"], choices=TWIN_MODELS)
    options = parser.parse_args()
    causes, twin_names = [], []
    for part in options.only:
        if part == "twins":
            twin_names += twins.ALL_TWINS
        elif part.startswith("twins:"):
            twin_names.append(part.removeprefix("twins:"))
        else:
            causes.append(part)
    verdicts = Verdicts()
    with quietly():
        of_causes = pd.DataFrame(row for name in causes for row in cause_rows(name, options))
        of_twins = pd.DataFrame(row for name in twin_names for row in twin_rows(name, options))
    if causes:
        means = of_causes.groupby(["part", "access"], sort=False).mean()
        show(means)
        check_causes(verdicts, means)
    if twin_names:
        means = of_twins.groupby(["part", "side", "access"], sort=False).mean()
        show(means)
        verdicts.check("Twins: unused ÷ used, worst", means.ratio.max(), at_most=0.15)
        verdicts.check("Twins: flipped, worst", means.flipped.min(), at_least=0.99)
    verdicts.exit()


if __name__ == "__main__":
    main()
