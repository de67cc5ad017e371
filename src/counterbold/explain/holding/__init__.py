"""Editing while whatever marks some variables in a scan stays as it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.data.scan import Scan
from counterbold.errors import InputError
from counterbold.explain.attempts import Editor, EditTask
from counterbold.explain.fit import FittedMethod
from counterbold.explain.holding.evidence import Pair, cannot_without, needed_variables
from counterbold.explain.holding.marking import learn_marks
from counterbold.explain.holding.training import Training
from counterbold.methods.marks import MarkReader, Marks
from counterbold.methods.space import EditSpace

MOST_DRIFT = 0.2  # standard deviations of a mark; an edit that leaves more has not held it
MOST_GROWTH = 5  # of an edit through holding; a longer one lives on the error in the marks


@dataclass(frozen=True)
class Holding:
    """What marks the held variables, for one fold. Jobs receive it, and file names digest it."""

    names: tuple[str, ...]
    marks: Sequence[Marks]
    reasons: Sequence[tuple[Pair, str]]  # for the classes that nothing else divides
    strength: float  # at which a scan is edited without holding, for comparison

    @classmethod
    def of(cls, names: Sequence[str], fit: FittedMethod, explained: Cohort) -> "Holding":
        """Learn what marks these columns of the participants table, from the training scans."""
        if fit.cohort is None:
            raise InputError(
                "hold learns what marks a variable from the training scans, which a saved "
                "explainer does not keep. Give them to load_explainer, as train=."
            )
        model = fit.method.classifier
        training = Training.of(names, fit.cohort, model, fit.method.units)
        marks = learn_marks(training)
        reasons = needed_variables(training, marks, len(model.classes))
        varying = tuple(variable.name for variable in training.variables)
        return cls(varying, marks, list(reasons.items()), fit.info.strength)

    def restrict(self, space: EditSpace, scans: Sequence[Scan]) -> EditSpace:
        """Narrow the space of these scans to the edits that leave the marks as they are."""
        return space.holding(self.marks) if self.marks else space

    def keeps_marks(self, editor: Editor, task: EditTask, edit: Explanation) -> bool:
        """Whether an edit has left the marks as they were."""
        if not self.marks:
            return True
        space = replace(editor, restrict=None).space([task])
        return _drifts(self.marks, space, [edit])[0] <= MOST_DRIFT

    def search(
        self,
        editor: Editor,
        tasks: Sequence[EditTask],
        search: Callable[[Editor, Sequence[EditTask]], list[Explanation]],
    ) -> list[Explanation]:
        """Search for one batch's edits, and say which decisions need a held variable."""
        explanations = [editor.unchanged(task) for task in tasks]
        rows = []
        for row, (task, before) in enumerate(zip(tasks, explanations, strict=True)):
            needs_edit = before.status == "failed" and before.predicted is not None
            if needs_edit and (reason := self._rules_out(task)):
                explanations[row] = _not_flipped(editor, task, reason)
            elif needs_edit:
                rows.append(row)
        if searched := [tasks[row] for row in rows]:
            edits = search(editor, searched)
            if self.marks:
                edits = self._with_reasons(editor, searched, edits)
            for row, edit in zip(rows, edits, strict=True):
                explanations[row] = edit
        return explanations

    def _rules_out(self, task: EditTask) -> str | None:
        """Say why no edit of this scan could count, if the model has no other evidence."""
        if isinstance(task.goal, tuple):
            return dict(self.reasons).get((0, 0))
        lower, upper = sorted([int(task.logits.argmax()), task.goal])
        return dict(self.reasons).get((lower, upper))

    def _with_reasons(
        self, editor: Editor, tasks: Sequence[EditTask], edits: Sequence[Explanation]
    ) -> list[Explanation]:
        """Compare each edit with the one that holds nothing."""
        if editor.rank and all(edit.status != "flipped" for edit in edits):
            return list(edits)  # such alternatives are dropped, and need no reason
        plain_editor = replace(editor, restrict=None, rank=0)
        drifts = _drifts(self.marks, plain_editor.space(tasks), edits)
        unheld = plain_editor.try_strengths(tasks, [self.strength])
        return [
            self._checked(editor, task, held, plain, drift) if held.is_edited else held
            for task, held, plain, drift in zip(tasks, edits, unheld, drifts, strict=True)
        ]

    def _checked(
        self, editor: Editor, task: EditTask, held: Explanation, unheld: Explanation, drift: float
    ) -> Explanation:
        """A flip that got round the marks does not count, and its scan comes back unchanged."""
        start = cannot_without(self.names)
        if held.status == "flipped" and drift > MOST_DRIFT:
            return _not_flipped(editor, task, f"{start}: the edit that flips it moves that too.")
        if unheld.status != "flipped":
            return held
        if held.status != "flipped":
            return held.altered(reason=f"{start}: the method flips it only when that may move.")
        growth = np.linalg.norm(held.difference) / np.linalg.norm(unheld.difference)
        if growth > MOST_GROWTH:
            reason = f"{start}, except by an edit that is {growth:.0f} times as large."
            return _not_flipped(editor, task, reason)
        return held


class Restriction:
    """Does as `Holding.restrict`, but linearises the marks of one batch only once.

    That is most of an edit's cost, and each retry and alternative would pay it again.
    """

    def __init__(self, holding: Holding) -> None:
        self.holding = holding
        self._scans: list[Scan] = []  # of the first space that was asked for
        self._space: EditSpace | None = None

    def __call__(self, space: EditSpace, scans: Sequence[Scan]) -> EditSpace:
        if self._space is None:
            self._scans, self._space = list(scans), self.holding.restrict(space, scans)
            return self._space
        if all(scan in self._scans for scan in scans):
            rows = torch.tensor([self._scans.index(scan) for scan in scans], device=space.x.device)
            if self._space.free[rows].equal(space.free):
                return self._space[rows]
        return self.holding.restrict(space, scans)


def _not_flipped(editor: Editor, task: EditTask, reason: str) -> Explanation:
    return editor.unchanged(task).altered(status="not_flipped", reason=reason)


def _drifts(
    marks: Sequence[Marks], space: EditSpace, explanations: Sequence[Explanation]
) -> list[float]:
    """Measure how far each edit has moved the mark that it moved most."""
    read = MarkReader(marks, space.kind, space.start)
    arrays = torch.from_numpy(np.stack([e.counterfactual for e in explanations])).to(space.x)
    change = read(space.points(arrays), space.valid) - read(space.start, space.valid)
    return change.abs().amax(1).tolist()
