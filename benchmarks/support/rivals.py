"""Other methods, each made into a path of ever larger edits, so that it can stop where it is best.

A rival is a function of a `Setting` (a study and its model) and one of its variants. It returns a
function that takes a scan and its target's position among the classes, and gives the path:
(steps, frames, regions), starting at the scan.
"""

import contextlib
import importlib
import inspect
import io
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import counterbold as cb
from benchmarks.support.causes import Study
from benchmarks.support.timing import BRIEF, sized
from counterbold.features.connectivity import connectivity

STEP_SIZES = torch.cat([torch.zeros(1), torch.logspace(-2, 0.3, sized(20, 4))])  # RMS, in SDs
GRADIENT_STEPS, GRADIENT_STEP_SIZE = sized(60, 3), 0.01
INTEGRATION_STEPS = 8
DONORS = 100  # training scans that a method of the library may borrow from

# A map of connections becomes an edit by mixing the regions. With a ridge, the mixing is first
# divided by (the scan's correlations + ridge), so that they change as the map says.
SPACES = ("values", "connections", "connections, ridge 0.1", "connections, ridge 1")


@dataclass
class Setting:
    """A study, its differentiable model, and a folder for trained priors."""

    study: Study
    classifier: cb.Classifier
    folder: Path

    def __post_init__(self):
        self.classifier.prepare(self.study.train)

    def margin(self, x, target):
        """(batch, frames, regions) -> (batch,): the target's logit less the other's."""
        logits = self.classifier.forward(x)
        return logits[:, target] - logits[:, 1 - target]

    def features(self, scan, space):
        """Give a scan's values, cut or repeated to the first one's length, or its correlations."""
        if space == "values":
            return torch.tensor(_with_frames(scan.array, self.study.train[0].frames))
        return connectivity(torch.tensor(scan.array))

    def training_features(self, space):
        return torch.stack([self.features(scan, space) for scan in self.study.train])

    @cached_property
    def is_second_class(self):
        return torch.tensor([s.label == self.classifier.classes[1] for s in self.study.train])

    @cached_property
    def training_margins(self):
        """(scans,): towards the second class."""
        with torch.no_grad():
            arrays = (torch.tensor(scan.array)[None] for scan in self.study.train)
            return torch.cat([self.margin(x, 1) for x in arrays])

    def typical_margin(self, target):
        """The median margin of the target class's training scans."""
        margins = self.training_margins[self.is_second_class == bool(target)]
        return float(margins.median()) * (1 if target else -1)

    def gradient(self, features, target, space):
        """Differentiate the margin by a batch of values, or of correlation matrices."""
        features = features.detach().requires_grad_()
        x = features if space == "values" else _series_with(features)
        (gradient,) = torch.autograd.grad(self.margin(x, target).sum(), features)
        return gradient


def _with_frames(array, frames):
    return np.resize(array, (frames, array.shape[1]))


def _series_with(correlations):
    """Make series that have these correlations, from the rows of their Cholesky factors."""
    jitter = 1e-3 * torch.eye(correlations.shape[-1])
    root = torch.linalg.cholesky((correlations + correlations.mT) / 2 + jitter).mT
    return torch.cat([root, -root], 1)


def _standardized(x):
    return F.normalize(x - x.mean(-2, keepdim=True), dim=-2) * x.shape[-2] ** 0.5


def _unit(direction):
    return direction / direction.square().mean().sqrt().clamp(min=1e-20)


def _straight_path(scan, direction, space="values"):
    """Go along a map of the scan's values, or of its connections."""
    x = torch.tensor(scan.array)
    if space == "values":
        direction = torch.tensor(_with_frames(direction.numpy(), scan.frames))
    else:
        mixing = direction.clone().fill_diagonal_(0)
        if ridge := space.partition("ridge ")[2]:
            mixing = torch.linalg.solve(
                connectivity(x) + float(ridge) * torch.eye(len(mixing)), mixing
            )
        direction = x @ mixing
    direction = _unit(direction * torch.tensor(scan.valid))
    return _standardized(x + STEP_SIZES[:, None, None] * direction)


def _fixed_map(second_class_map, space):
    return lambda scan, target: _straight_path(scan, second_class_map * (2 * target - 1), space)


def group_difference(setting, space):
    """The target class's mean less the other's."""
    features, is_second = setting.training_features(space), setting.is_second_class
    return _fixed_map(features[is_second].mean(0) - features[~is_second].mean(0), space)


def haufe(setting, space):
    """The covariance of each feature with the model's score."""
    margins = setting.training_margins - setting.training_margins.mean()
    return _fixed_map(torch.tensordot(margins, setting.training_features(space), 1), space)


def gradient(setting, space):
    """The gradient at the scan; or, "followed", taken again after every small step."""

    def followed(scan, target):
        path = [torch.tensor(scan.array)]
        for _ in range(GRADIENT_STEPS):
            ascent = setting.gradient(path[-1][None], target, "values")[0] * torch.tensor(
                scan.valid
            )
            path.append(_standardized(path[-1] + GRADIENT_STEP_SIZE * _unit(ascent)))
        return torch.stack(path)

    def straight(scan, target):
        start = _own_features(scan, space)
        return _straight_path(scan, setting.gradient(start[None], target, space)[0], space)

    return followed if space == "followed" else straight


def integrated_gradients(setting, space):
    """Move each feature towards the target class's mean, in proportion to its attribution."""
    features = setting.training_features(space)
    means = [features[setting.is_second_class == is_second].mean(0) for is_second in (False, True)]
    shares = (torch.arange(INTEGRATION_STEPS)[:, None, None] + 0.5) / INTEGRATION_STEPS

    def path(scan, target):
        start = _own_features(scan, space)
        to_baseline = torch.tensor(_with_frames(means[target].numpy(), len(start))) - start
        mean_gradient = setting.gradient(start + shares * to_baseline, target, space).mean(0)
        attribution = (to_baseline * mean_gradient).relu()
        return _straight_path(scan, attribution * to_baseline.sign(), space)

    return path


def _own_features(scan, space):
    x = torch.tensor(scan.array)
    return x if space == "values" else connectivity(x)


def _path_through(scan, counterfactual):
    """Go straight through a method's own counterfactual, from a tenth of the way to four times."""
    x = torch.tensor(scan.array)
    edit = torch.as_tensor(counterfactual).nan_to_num() - x
    shares = torch.cat([torch.arange(10) / 10, torch.logspace(0, 2, 9, base=2)])
    return _standardized(x + shares[:, None, None] * edit * torch.tensor(scan.valid))


def dreamr(setting, delta_t, is_trained=True):
    """DreaMR with its compact preset. Its strength is tuned on a tenth of the training people.

    is_trained: whether its networks are trained, or its prior is only the Gaussian start.
    """
    study = setting.study
    prior = setting.folder / f"{'prior' if is_trained else 'gaussian'}-{study.train.digest}"
    budget = BRIEF if is_trained else {"max_steps": 0}
    if not prior.exists():
        untuned = cb.explainer("dreamr", delta_t=delta_t, strength=1.0, seed=study.seed, **budget)
        untuned.fit(study.train, setting.classifier).save(prior)
    options = sized({"tune": 20}, {"strength": 1e3, "retries": 0} | BRIEF)
    explainer = cb.explainer("dreamr", delta_t=delta_t, prior=prior, seed=study.seed, **options)
    result = explainer.fit(study.train, setting.classifier).explain(study.test)
    edited = {e.scan: e.counterfactual for e in result}
    return lambda scan, target: _path_through(scan, edited[scan.name].copy())


class _ChannelsFirst(nn.Module):
    """The model as the library calls it: on (batch, regions, frames and padding)."""

    def __init__(self, classifier, frames):
        super().__init__()
        self.logits, self.frames = classifier.forward, frames
        self.on_device = nn.Parameter(torch.zeros(()))  # the library asks for a parameter's device

    def forward(self, x):
        return self.logits(x[..., : self.frames].mT)


def from_library(function_name, setting, options):
    """A method of `counterfactuals-for-time-series`, such as "cf_comte.comte:comte_cf"."""
    module, name = function_name.split(":")
    function = getattr(importlib.import_module(f"cfts.{module}"), name)
    donors = setting.study.train[:DONORS]
    labels = setting.is_second_class[:DONORS].long().numpy()

    def path(scan, target):
        def channels_first(array):
            """The library takes the longer axis for time, so short scans are padded."""
            x = _with_frames(array, scan.frames).T
            return np.pad(x, ((0, 0), (0, max(0, len(x) + 1 - scan.frames))))

        arrays = np.stack([channels_first(donor.array) for donor in donors])
        offered = {"target_class": target, "X_train": arrays, "y_train": labels}
        offered["dataset"] = list(zip(arrays, labels, strict=True))
        taken = inspect.signature(function).parameters
        arguments = {key: value for key, value in offered.items() if key in taken} | options
        model = _ChannelsFirst(setting.classifier, scan.frames)
        sample = channels_first(scan.array)
        np.random.seed(setting.study.seed)  # noqa: NPY002
        torch.manual_seed(setting.study.seed)
        with contextlib.redirect_stdout(io.StringIO()):
            edited = function(sample=sample, model=model, **arguments)[0]
        edited = sample if edited is None else np.reshape(edited, sample.shape)
        return _path_through(scan, np.float32(edited[:, : scan.frames].T))

    return path


def library(function_name, *variants):
    """Make a row of `RIVALS` for a method of the library, with its defaults among the variants."""
    return partial(from_library, function_name), ({}, *variants)
