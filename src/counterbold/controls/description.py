"""What a control does and what it takes to pass, in words that suit the study at hand."""

from dataclasses import dataclass

from counterbold.data.brain.places import is_of_voxels
from counterbold.data.kinds import Kind
from counterbold.explain.explainer import Result


@dataclass(frozen=True)
class Description:
    """A control as a reader needs to know it, whatever its outcome."""

    done: str
    passes: str


@dataclass(frozen=True)
class StudyTerms:
    """What the wording of a study depends on."""

    kind: Kind
    is_regressor: bool
    has_one_person: bool
    element: str  # "region", "voxel" or "location": what a scan has a value for
    is_drawn: bool  # the model sees maps that were drawn as images

    @classmethod
    def of(cls, result: Result) -> "StudyTerms":
        """Read the terms from a result, which needs neither its data nor its model."""
        fitted = result.explainer.fits[0].info
        element = "region"
        if result.anatomy.is_dense:
            element = "voxel" if is_of_voxels(result.anatomy) else "location"
        return cls(
            kind=result[0].kind,
            is_regressor=not fitted.classes,
            has_one_person=len({*fitted.people, *(e.participant for e in result)}) == 1,
            element=element,
            is_drawn=bool(result.source_regions),
        )

    @property
    def person(self) -> str:
        """What is held out and counted: a person or, in a study of one person, a run."""
        return "run" if self.has_one_person else "person"

    @property
    def people(self) -> str:
        """The plural of `person`."""
        return "runs" if self.has_one_person else "people"

    @property
    def given_label(self) -> str:
        """The words for a comparison that leaves out what the label explains."""
        return "at the same label" if self.is_regressor else "within a class"

    @property
    def model_element(self) -> str:
        """What the model's input has a value for."""
        return "pixel" if self.is_drawn else self.element
