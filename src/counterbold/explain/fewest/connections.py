"""The fewest connections that flip a decision."""

from collections.abc import Sequence

from counterbold.data.explanation import Explanation
from counterbold.explain.attempts import Editor, EditTask


def with_fewest_connections(
    editor: Editor, tasks: Sequence[EditTask], strengths: Sequence[float]
) -> list[Explanation]:
    """Edit one batch in as few connections as flip each decision."""
    raise NotImplementedError
