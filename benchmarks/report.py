"""A report on 1,000 explained people and 400 regions: its size, and the time to make and open it.

python -m benchmarks.report [FRAMES [KIND]]

The report is the plain one, so its time includes the permutation test, the judge and the cheap
controls. KIND is "series" or "matrix". The targets are for series of 200 frames, on two cores.
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright

import counterbold as cb
from benchmarks.support.timing import DATA, Verdicts, require_data, sized, timed

ATLAS = "atlases/schaefer/atlas-Schaefer4007_space-MNI152NLin6Asym_res-2_dseg.nii.gz"
TRAINING_PEOPLE = sized(250, 40)
EXPLAINED_PEOPLE = sized(1000, 20)

# It runs before the page's own scripts. Its times are in ms since the navigation began.
STOPWATCH = """
const when = (isDone) => new Promise((resolve) => {
  const look = () => requestAnimationFrame(
    isDone() ? () => resolve(performance.now()) : look  // by the next frame, it is painted
  );
  look();
});
window.times = Promise.all([
  when(() => document.querySelector("#finding h1")
    && document.querySelector("#finding img")?.naturalWidth),
  when(() => document.querySelector(".chart.drawn")),
]);
"""


def study(frames, kind):
    """Explain a simulated cohort with sites and motion, by the default method."""
    atlas = cb.load_atlas(DATA / ATLAS)
    people = TRAINING_PEOPLE + EXPLAINED_PEOPLE
    cohort, _ = cb.simulate(people=people, regions=len(atlas), frames=frames, kind=kind)
    scans = (
        replace(scan, info={"site": str(i % 9), "mean_fd": str(i % 7)})
        for i, scan in enumerate(cohort)
    )
    cohort = replace(cohort.subset(scans), atlas=atlas, regions=tuple(atlas.names))
    train, test = cohort.split(EXPLAINED_PEOPLE / people)
    return cb.explainer().fit(train, cb.train_classifier(train, "connectivity")).explain(test)


def seconds_to_open(path):
    """Time a new Chromium until the finding shows with its picture, and until a chart is drawn."""
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.add_init_script(STOPWATCH)
        page.goto(path.as_uri())
        page.wait_for_selector(".chart.drawn", state="attached")  # raises if none ever is
        page.wait_for_selector("#finding img")
        return [milliseconds / 1000 for milliseconds in page.evaluate("window.times")]


def main():
    require_data()
    verdicts = Verdicts()
    frames = int(sys.argv[1]) if sys.argv[1:] else 200
    kind = sys.argv[2] if sys.argv[2:] else "series"
    result = study(frames, kind)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        _, seconds = timed(lambda: cb.report(result, path))
        verdicts.check(f"Making the report on {len(result):,} people, s", seconds, at_most=15)
        _, seconds = timed(lambda: cb.report(result, path))
        verdicts.check("Again, with the tests and controls done, s", seconds, at_most=15)
        verdicts.check("Its size, MB", path.stat().st_size / 1e6, at_most=15)
        if shutil.which("chromium"):
            first_screen, first_chart = seconds_to_open(path)
            verdicts.check("Until the first screen shows, s", first_screen, at_most=2)
            verdicts.check("Until the first interactive figure is drawn, s", first_chart, at_most=2)
        else:
            print("The time to open it is not measured, since `chromium` is not on the PATH.")
    verdicts.exit()


if __name__ == "__main__":
    main()
