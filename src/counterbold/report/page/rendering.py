"""Putting a page together: the cohort's, with everyone's pages inside it, or one person's."""

import difflib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from jinja2 import Environment

from counterbold.data.exclusions import describe_exclusions
from counterbold.errors import InputError, format_names
from counterbold.explain.explainer import Result
from counterbold.features.means import values_to_measure
from counterbold.io.writing.export import FORMULA
from counterbold.report.brains.pixels import PixelView, pixel_views
from counterbold.report.content import Content
from counterbold.report.figures.composed import headline_figure, main_figure
from counterbold.report.page.analyses import add_analyses
from counterbold.report.page.cohort import cohort_view
from counterbold.report.page.connections import matrix_layout
from counterbold.report.page.direction import direction_views, ordered_directions
from counterbold.report.page.environment import templates
from counterbold.report.page.packing import libraries, numbers, pack, positions, script
from counterbold.report.page.people import People, Person
from counterbold.report.page.view import View
from counterbold.report.text.controls import control_entries, nuisances_moved
from counterbold.report.text.finding import headline
from counterbold.report.text.glossary import glossary, persons_glossary
from counterbold.report.text.methods import methods_text, references
from counterbold.report.text.results import results_text
from counterbold.report.text.setting import setting, simulation_note
from counterbold.report.text.trust import trust
from counterbold.runtime.chunks import in_chunks, map_chunks

PEOPLE_IN_A_BLOCK = 25  # which are compressed together, and unpacked when one of them is shown


def render(content: Content) -> str:
    """Return the cohort's report as one HTML page."""
    environment = templates()
    cohort = cohort_view(content)
    add_analyses(cohort, content)
    directions = list(direction_views(content, ordered_directions(content)))
    directions_html = [view.html(environment) for view in directions]
    blocks = {
        f"direction-{number}": pack(view.to_json(html))
        for number, (view, html) in enumerate(zip(directions, directions_html, strict=True))
    }
    names: list[str] = []
    if not content.group_only:
        people = People(content)
        names = people.names
        cohort.add(scans=people.table(names))
        blocks |= _people_blocks(people, names)
    return environment.get_template("page.html").render(
        **_common(content, names, blocks | {"cohort-data": pack(cohort.to_json())}),
        **cohort.words,
        view=cohort,
        directions=directions,
        first_direction=directions_html[0] if directions else "",
        headline=headline(content),
        setting=setting(content),
        label=content.label,
        trust=trust(content),
        headline_figure=headline_figure(content),
        main_figure=main_figure(content),
        nuisances_moved=nuisances_moved(content),
        results_text=results_text(content),
        methods_text=methods_text(content),
        references=references(content),
        glossary=glossary(content),
        excluded=[]
        if content.group_only
        else describe_exclusions(content.study.get("excluded", ())),
    )


def render_person(content: Content, name: str) -> str:
    """Return one person's page. It names nobody else, and holds nobody else's scan."""
    environment = templates()
    people = People(content)
    person = people.page_maker([name])(name)
    data = _person_to_json(person, environment)
    return environment.get_template("person_page.html").render(
        **_common(content, [name], {"people-0": pack([data])}),
        name=name,
        overview=data["overview"]["html"],
        first_scan=data["scans"][0]["html"],
        glossary=persons_glossary(content),
    )


def require_person(name: str, result: Result) -> None:
    """Refuse a name that is none of the explained people's, and say what would do."""
    people = sorted({e.participant for e in result})
    if name in people:
        return
    if any(name in fit.info.people for fit in result.explainer.fits):
        raise InputError(
            f"{name} is among the training people, and was not explained. With folds, everyone is."
        )
    nearest = difflib.get_close_matches(name, people, cutoff=0.5) or people
    raise InputError(f"Nobody called {name!r} was explained. Try {format_names(nearest)}.")


def _common(content: Content, names: Sequence[str], blocks: dict[str, str]) -> dict[str, Any]:
    """What both kinds of page hold. blocks: the packed data of their views, by element id."""
    kind = content.summary.features.kind
    views = pixel_views(content.brains, len(content.labels), kind.has_connections)
    study = {
        "labels": content.labels,
        "unit": content.summary.unit,
        "brain": {
            "views": [_view_to_json(view, len(content.labels)) for view in views],
            "is_opaque": bool(content.brains.meshes),
        },
        "matrix": matrix_layout(content) if kind.has_connections else None,
        "people": list(names),
        "people_in_a_block": PEOPLE_IN_A_BLOCK,
        "formula": FORMULA.pattern,
    }
    return {
        "blocks": {"study-data": pack(study)} | libraries() | blocks,
        "script": script(),
        "people": names,
        "model": "classifier" if isinstance(content.result[0].target, str) else "model",
        "group_only": content.group_only,
        "simulation_note": simulation_note(content),
        "controls": control_entries(content),
    }


def _people_blocks(people: People, names: Sequence[str]) -> dict[str, str]:
    def size(block: Sequence[str]) -> int:
        return sum(values_to_measure(e) for name in block for e in people.explanations[name])

    starts = range(0, len(names), PEOPLE_IN_A_BLOCK)
    chunks = in_chunks((names[start : start + PEOPLE_IN_A_BLOCK] for start in starts), size)
    pack_blocks = partial(_pack_blocks, people.page_maker(names))
    packed = chain(*map_chunks("Writing the people's pages", pack_blocks, chunks))
    return {f"people-{number}": block for number, block in enumerate(packed)}


def _pack_blocks(page_of: Callable[[str], Person], blocks: list[Sequence[str]]) -> list[str]:
    environment = templates()
    return [
        pack([_person_to_json(page_of(name), environment) for name in block]) for block in blocks
    ]


def _person_to_json(person: Person, environment: Environment) -> dict[str, Any]:
    def to_json(view: View) -> dict[str, Any]:
        return view.to_json(view.html(environment))

    return {"overview": to_json(person.overview), "scans": [*map(to_json, person.scans)]}


def _view_to_json(view: PixelView, n_regions: int) -> dict[str, Any]:
    width, height = map(float, view.size)
    letters = [{"text": text, "across": across} for text, across in view.letters.items()]
    data: dict[str, Any] = {"width": width, "height": height, "letters": letters}
    if view.pairs is not None:
        rows, columns = view.shape
        data |= {"rows": rows, "columns": columns, "dx": width / columns, "dy": height / rows}
        data["starts"] = positions(np.searchsorted(view.pairs[0], np.arange(n_regions + 1)))
        data["pixels"] = positions(view.pairs[1])
    if view.shade is not None:
        data["shade"] = numbers(view.shade, digits=3)
    for name, points in ("dots", view.dots), ("outline", view.outline):
        if points is not None:
            data[name] = {"x": numbers(points[:, 0]), "y": numbers(points[:, 1])}
    return data
