"""Controls: is a counterfactual like a real scan, still this person's, and nobody's copy?"""

import numpy as np
import torch

from counterbold.controls.context import ControlContext
from counterbold.controls.verdict import NotApplicable, Verdict
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.data.windows import crop_or_pad
from counterbold.features.connectivity import correlations
from counterbold.features.feature_set import FeatureSet
from counterbold.features.pooling import mean_of_known
from counterbold.features.spectrum import centred, lagged_products, periodogram
from counterbold.stats.nulls import known_scans

MOST_SCANS = 200
COPY = 0.98  # correlation of two time courses
FEWEST_COPIED = 16  # frames; shorter courses correlate so by chance


def temporal(x: np.ndarray, censored: np.ndarray | None = None) -> list[float]:
    """The share of the power in each quarter of the spectrum, and autocorrelations to lag 3."""
    measured = torch.ones(len(x), dtype=torch.bool) if censored is None else torch.tensor(~censored)
    series, measured = centred(torch.tensor(x), measured)
    z = torch.nn.functional.normalize(series, dim=0)
    power, products = periodogram(z, measured).sum(1), lagged_products(z, measured).mean(1)
    bands = [band.sum() / power.sum() for band in power.tensor_split(4)]
    autocorrelations = crop_or_pad(products[1:, None] / products[0], 3)[:, 0]
    return [float(figure) for figure in (*bands, *autocorrelations)]


def _looks(scan: Scan) -> list[float]:
    """NaN for what cannot be measured."""
    if not scan.frames:
        values = scan.array[scan.valid]
        steps = np.diff(scan.with_gaps.ravel())
        return [values.mean(), values.std(), float(np.nanstd(steps))]
    links, in_time = correlations(scan), temporal(scan.array[:, ~scan.missing], scan.censored)
    if scan.unplaced_frames:
        in_time = [np.nan] * len(in_time)
    return [*in_time, float(links.mean()), float(links.square().mean().sqrt())]


def realism(trial: ControlContext) -> Verdict:
    known, sample = known_scans(trial.result), [e.in_source() for e in trial.sample]
    goals = [e.target if e.target in known.classes else None for e in sample]
    targets, inside = set(goals), np.zeros(len(sample), bool)
    for target in targets:
        like = [scan for scan in known if target in (None, scan.label)]
        real = np.array([_looks(scan) for scan in subsample(like, max(20, 100 // len(targets)))])
        centre = mean_of_known(real)
        reach = 4 * np.sqrt(mean_of_known((real - centre) ** 2)) + (
            0.005 if known.kind == "series" else 0
        )
        for i in (i for i, goal in enumerate(goals) if goal == target):
            inside[i] = not (abs(_looks(sample[i].after) - centre) > reach).any()
    if known.kind == "map":
        what = "level, spread and roughness"
    elif all(e.unplaced_frames for e in sample):
        what = "connectivity"
    else:
        what = "spectrum, autocorrelation and connectivity"
    share, whose = trial.share(inside), "" if None in targets else " of the target class"
    sentence = f"In {what}, {share.counted('counterfactuals')} lie among real scans{whose}."
    return Verdict.of(share.value >= 0.8, sentence, share.value)


def _prints(scans: list[Scan]) -> torch.Tensor:
    """(scans, features): what a person is recognised by."""
    fields = FeatureSet(scans[0].kind, scans[0].missing.size, scans[0].frames)
    measure = fields.main_family.measure
    return torch.from_numpy(np.stack([measure(scan) for scan in scans])).nan_to_num_()


def _distances(a: torch.Tensor, b: torch.Tensor) -> np.ndarray:
    return torch.cdist(a - b.mean(0), b - b.mean(0)).numpy()


def identity(trial: ControlContext) -> Verdict:
    others = subsample(trial.flipped, MOST_SCANS)
    before, after = (
        _prints([getattr(e, when) for e in trial.sample]) for when in ("before", "after")
    )
    distances, own = (
        _distances(after, _prints([e.before for e in others])),
        (after - before).norm(dim=1).numpy(),
    )
    several = len({e.participant for e in others}) > 1
    strangers = np.array(
        [
            [
                o.direction[0] == e.direction[0]
                and (o.participant != e.participant if several else o.run != e.run)
                for o in others
            ]
            for e in trial.sample
        ]
    )
    if not (compared := strangers.any(1)).any():
        raise NotApplicable(
            "No two people or runs of one class flipped, so there is none to compare."
        )
    nearest = np.where(strangers, distances, np.inf).min(1)
    kept = trial.share(np.where(compared, own < nearest, np.nan))
    ratio = np.median((own / nearest)[compared])
    return Verdict.of(
        kept.value >= 0.9,
        f"{kept.counted('counterfactuals')} are nearer to their own scan than to any other "
        f"{'person' if several else 'run'}'s, typically at {ratio:.2f} of the distance.",
        kept.value,
    )


def copies(trial: ControlContext) -> Verdict:
    """Of a whole scan, in any timing, or of single regions' time courses."""
    explained = {e.before.digest for e in trial.sample}
    train = [scan for scan in trial.fit.scans if scan.digest not in explained]
    scans = [e.before for e in trial.sample] + [e.after for e in trial.sample]
    prints, frames = _prints(scans), min(128, *(scan.frames for scan in (*scans, *train)))
    if frames < FEWEST_COPIED:
        frames = 0
    courses, nearest = _courses(scans, frames), np.full(len(scans), np.inf)
    alike = torch.zeros(len(trial.scans.regions) * bool(frames), len(scans))
    for part in (train[i : i + 64] for i in range(0, len(train), 64)):
        nearest = np.minimum(nearest, _distances(prints, _prints(part)).min(1))
        if frames:
            alike = alike.maximum((courses @ _courses(part, frames).mT).amax(2))
    (far, near), (was, now) = nearest.reshape(2, -1), (alike > COPY).sum(0).view(2, -1).numpy()
    share = trial.share((near < 0.25 * far) | (now > 2 * was))
    how = ", whole or in a region" if frames else ""
    sentence = f"{share.counted('counterfactuals')} copy one of {len(train)} training scans{how}."
    return Verdict.of(share.value <= 0.05, sentence, share.value)


def _courses(scans: list[Scan], frames: int) -> torch.Tensor:
    """(regions, scans, frames), of length 1."""
    if not frames:
        return torch.zeros(0)
    x = torch.from_numpy(np.stack([scan.array[:frames] for scan in scans]))
    return (
        torch.nn.functional.normalize(x - x.mean(1, keepdim=True), dim=1)
        .permute(2, 0, 1)
        .contiguous()
    )
