"""That the networks learn: the prior without its Gaussian start, on data that is not Gaussian.

python -m benchmarks.learning
"""

from benchmarks.support.timing import BRIEF, Verdicts, sized
from tests.support.learning import learning_figures


def main():
    verdicts = Verdicts()
    figures = learning_figures(regions=sized(32, 4), frames=sized(96, 8), **BRIEF)
    for t, (network, gaussian) in figures["errors"].items():
        verdicts.check(
            f"Held-out squared error at t = {t}", network, gaussian, note="the Gaussian's"
        )
    for name, (student, teacher) in figures["samples"].items():
        verdicts.check(f"Student at k = 128: {name}", student, teacher, note="the teacher's")
    verdicts.exit()


if __name__ == "__main__":
    main()
