"""A part of a page that is shown as a whole, such as one direction or one scan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jinja2 import Environment

from counterbold.report.page.charts import Chart
from counterbold.report.page.tables import Table


@dataclass
class View:
    """The charts, tables and words that the template of the same name lays out."""

    name: str
    labels: Sequence[str]  # of the regions
    file_stem: str = ""  # begins the names of its downloads
    charts: dict[str, Chart] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    words: dict[str, Any] = field(default_factory=dict)

    def add(self, **parts: Chart | Table | None) -> None:
        """Take those of the charts and tables that have anything to show."""
        for name, part in parts.items():
            if isinstance(part, Chart):
                self.charts[name] = part
            elif part:
                self.tables[name] = part

    def html(self, environment: Environment) -> str:
        """Fill in the view's template."""
        return environment.get_template(f"{self.name}.html").render(view=self, **self.words)

    def to_json(self, html: str | None = None) -> dict[str, Any]:
        """Give what the page's script reads. Without `html`, the view must be on the page."""
        return {
            "name": self.name,
            "file_stem": self.file_stem,
            "html": html,
            "charts": {name: chart.spec for name, chart in self.charts.items()},
            "tables": {name: table.to_json() for name, table in self.tables.items()},
        }
