"""What an edit did to each factor of a scan, as plain data."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class FactorChange:
    """One factor in one scan: a few regions and one kind of feature that vary together."""

    number: int  # its position among the factors of the fit
    feature: str  # the name of its family, such as "connections"
    regions: tuple[int, ...]  # positions, the most involved first
    is_group: bool  # whether it is the one direction that stands for diffuse evidence
    value: float  # in the original
    typical: float  # in the target class
    spread: float  # the standard deviation around `typical`
    typical_low: float  # an interval over resampled training people
    typical_high: float
    after: float  # in the counterfactual
    share: float  # in the model's change of mind
    share_low: float
    share_high: float
    personal: float  # the share of its change that is this person's, and not the group's
    repeats: float | None  # the reliability of `value` between halves of a scan
    stability: float  # the share of resamples in which the factor is found again
    is_changed: bool
