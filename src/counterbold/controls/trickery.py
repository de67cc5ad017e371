"""Controls: is the edit an adversarial trick, and is the result still this person's real scan?"""

import numpy as np
import pandas as pd
import torch
from scipy.special import bdtrc

from counterbold.analysis.fields import Fields
from counterbold.controls.judge import judged
from counterbold.controls.nulls import known_scans
from counterbold.controls.trial import Trial, Verdict
from counterbold.data.measures import correlations, recalls
from counterbold.data.scan import Scan
from counterbold.data.splits import at_most
from counterbold.errors import InputError
from counterbold.methods.attack import Attack, AttackSettings
from counterbold.runtime.trainer import Trainer

MOST_SCANS = 200
COPY = 0.98  # correlation of two time courses


def _beyond_chance(real: pd.DataFrame, decided: str) -> tuple[dict[str, float], bool]:
    """Each class's recall, and a binomial test of their mean."""
    real = real[real[decided].notna() & real.label.isin([*real.predicted, *real.target])]
    real = real.drop_duplicates("scan")
    found = recalls(list(real.label), list(real[decided]))
    if len(found) < 2:
        raise InputError("It needs a classifier, and true labels of two of its classes.")
    hits = round(np.mean(list(found.values())) * len(real))
    return found, bool(bdtrc(hits - 1, len(real), 1 / len(found)) < 0.05)


def _recall(table: pd.DataFrame) -> tuple[float, bool]:
    """The judge's on real scans of the target classes, and whether it is beyond chance."""
    found, beats_chance = _beyond_chance(table, "judged")
    return table.target[table.transfer.notna()].map(found).mean(), beats_chance


def accuracy(trial: Trial) -> Verdict:
    found, beats_chance = _beyond_chance(trial.table, "predicted")
    mean, chance = float(np.mean(list(found.values()))), 1 / len(found)
    sentence = (
        f"Its balanced accuracy on these scans is {mean:.2f}, where chance gives {chance:.2f}."
    )
    return Verdict.of(
        True if beats_chance else False if mean < chance + 0.1 else None, sentence, mean
    )


def judge(trial: Trial) -> Verdict:
    (recall, beats_chance), transfer = _recall(trial.table), trial.table.transfer.mean()
    if not beats_chance or np.isnan(transfer):
        why = "The judge is at chance on the real scans, so it cannot say; explain more people."
        return Verdict.of(None, why, transfer)
    return Verdict.of(
        transfer >= recall / 2,
        f"An independent judge follows {transfer:.0%} of the edits, and recognises {recall:.0%} of "
        "real scans of the target class.",
        transfer,
    )


def attack(trial: Trial) -> Verdict:
    explainer, method = trial.result.explainer, Attack(AttackSettings())
    if not trial.model.gives_gradients(torch.tensor(trial.scans[0].array)[None]):
        raise InputError("The model gives no gradient to attack it with.")
    method.fit(trial.scans, trial.scans, trial.model, Trainer(explainer.training))
    attacked = trial.with_arrays(explainer.editor(method, trial.scans).once(trial.jobs, 1.0))
    ours, theirs = (judged(own, trial.judges) for own in (trial.sample, attacked))
    ratio, gain = (
        ours.proximity.mean() / theirs.proximity.mean(),
        ours.transfer.mean() - theirs.transfer.mean(),
    )
    sentence = f"The edits' squared size is {ratio:,.1f} times a plain attack's"
    if np.isnan(gain):
        return Verdict.of(
            False if ratio < 1.5 else None, f"{sentence}, and no judge can compare them.", ratio
        )
    recall, beats_chance = _recall(trial.table)
    no_better = ratio < 1.5 or (beats_chance and ours.transfer.mean() < recall / 2)
    return Verdict.of(
        True if beats_chance and gain >= 0.1 else False if no_better else None,
        f"{sentence}, and the judge follows {ours.transfer.mean():.0%} of them against "
        f"{theirs.transfer.mean():.0%} of the attack's"
        + ("." if beats_chance else ", but it is at chance on real scans."),
        gain,
    )


def temporal(x: np.ndarray) -> list[float]:
    """The share of the power in each quarter of the spectrum, and autocorrelations to lag 3."""
    z = torch.nn.functional.normalize(torch.tensor(x - x.mean(0)), dim=0)
    power = torch.view_as_real(torch.fft.rfft(z, dim=0)[1:]).square().sum((1, 2))
    bands = [band.sum() / power.sum() for band in power.tensor_split(4)]
    return [float(own) for own in bands + [(z[k:] * z[:-k]).sum(0).mean() for k in (1, 2, 3)]]


def _looks(scan: Scan) -> list[float]:
    if not scan.frames:
        values = scan.array[scan.valid]
        steps = np.diff(scan.with_gaps.ravel())
        return [values.mean(), values.std(), float(np.nanstd(steps))]
    links = correlations(scan)
    return [
        *temporal(scan.array[~scan.censored][:, ~scan.missing]),
        float(links.mean()),
        float(links.square().mean().sqrt()),
    ]


def realism(trial: Trial) -> Verdict:
    known, sample = known_scans(trial.result), [e.in_source() for e in trial.sample]
    targets, inside = {e.target if e.target in known.classes else None for e in sample}, []
    for target in targets:
        like = [scan for scan in known if target in (None, scan.label)]
        real = np.array([_looks(scan) for scan in at_most(like, max(20, 100 // len(targets)))])
        reach = 4 * real.std(0) + (0.005 if known.kind == "series" else 0)
        own = (e for e in sample if target == (e.target if e.target in known.classes else None))
        inside += [not (abs(_looks(e.after) - real.mean(0)) > reach).any() for e in own]
    what = (
        "spectrum, autocorrelation and connectivity"
        if known.kind == "series"
        else "level, spread and roughness"
    )
    share, whose = float(np.mean(inside)), " of the target class" * (None not in targets)
    sentence = f"In {what}, {share:.0%} of the counterfactuals lie among real scans{whose}."
    return Verdict.of(share >= 0.8, sentence, share)


def _prints(scans: list[Scan]) -> torch.Tensor:
    """(scans, features): what a person is recognised by."""
    fields = Fields(scans[0].missing.size, scans[0].frames)
    measure = fields.connections if fields.frames else fields.activation
    return torch.from_numpy(np.stack([measure(scan) for scan in scans])).nan_to_num_()


def _distances(a: torch.Tensor, b: torch.Tensor) -> np.ndarray:
    return torch.cdist(a - b.mean(0), b - b.mean(0)).numpy()


def identity(trial: Trial) -> Verdict:
    others = at_most(trial.flipped, MOST_SCANS)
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
        raise InputError("No two people of one class flipped, so there is nobody to compare with.")
    nearest = np.where(strangers, distances, np.inf).min(1)[compared]
    kept, ratio = np.mean(own[compared] < nearest), np.median(own[compared] / nearest)
    return Verdict.of(
        kept >= 0.9,
        f"{kept:.0%} of the counterfactuals are nearer to their own scan than to any other "
        f"{'person' if several else 'run'}'s, typically at {ratio:.2f} of the distance.",
        kept,
    )


def copies(trial: Trial) -> Verdict:
    """Of a whole scan, in any timing, or of single regions' time courses."""
    explained = {e.before.digest for e in trial.sample}
    train = [scan for scan in trial.fit.scans if scan.digest not in explained]
    scans = [e.before for e in trial.sample] + [e.after for e in trial.sample]
    prints, frames = _prints(scans), min(128, *(scan.frames for scan in (*scans, *train)))
    courses, nearest = _courses(scans, frames), np.full(len(scans), np.inf)
    alike = torch.zeros(len(trial.scans.regions) * bool(frames), len(scans))
    for part in (train[i : i + 64] for i in range(0, len(train), 64)):
        nearest = np.minimum(nearest, _distances(prints, _prints(part)).min(1))
        if frames:
            alike = alike.maximum((courses @ _courses(part, frames).mT).amax(2))
    (far, near), (was, now) = nearest.reshape(2, -1), (alike > COPY).sum(0).view(2, -1).numpy()
    share = float(np.mean((near < 0.25 * far) | (now > 2 * was)))
    sentence = f"{share:.0%} of the counterfactuals copy one of {len(train)} training scans"
    return Verdict.of(
        share <= 0.05, sentence + ", whole or in a region" * bool(frames) + ".", share
    )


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
