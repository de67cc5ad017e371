from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

import counterbold as cb
from counterbold.data.brain.atlas import Atlas, Region
from counterbold.errors import format_direction
from counterbold.evaluation.findings import Findings, Picture
from counterbold.io.flatmaps.surfaces import Mesh
from counterbold.report.brains import glass
from counterbold.report.brains.surface import render_mesh
from counterbold.report.figures.analyses import analysis_figures
from counterbold.report.figures.composed import headline_figure, main_figure
from counterbold.report.figures.group import group_figures
from counterbold.report.figures.thresholding import thresholded_maps
from counterbold.report.preparation import prepare_content
from counterbold.report.style import figure_svg, styled, text_width, wrapped

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")

THALAMI_AND_INSULAE = [(-11, -18, 8), (11, -18, 8), (-38, 8, 0), (38, 8, 0)]
CLASSES = {"case": "患者 $x$ <b>", "control": "healthy controls of the second wave at both sites"}


def content_for(cohort):
    train, test = cohort.split()
    result = cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
    return prepare_content(result, None, "none", None)


@pytest.fixture(scope="module")
def coupling():
    """The planted regions are the thalami and the insulae, and the others are occipital."""
    cohort, truth = cb.simulate(people=80, regions=12, frames=64, planted=4, size=1.2)
    centres = [(8 * region - 44, -80, 10) for region in range(12)]
    for region, centre in zip(truth.regions, THALAMI_AND_INSULAE, strict=True):
        centres[region] = centre
    atlas = Atlas(tuple(Region(i, str(i), None, xyz) for i, xyz in enumerate(centres, 1)))
    scans = (replace(scan, label=CLASSES[scan.label]) for scan in cohort)
    return content_for(replace(cohort.subset(scans), atlas=atlas)), set(truth.regions)


@pytest.fixture(scope="module")
def three_classes():
    """Maps without an atlas, in which each class raises a region of its own."""
    cohort, _ = cb.simulate("none", people=120, regions=10, kind="map")
    scans = [
        replace(scan, label="ABC"[i % 3], source=scan.array + 4 * np.eye(10, dtype="f4")[i % 3])
        for i, scan in enumerate(cohort)
    ]
    return content_for(cohort.subset(scans))


def texts_of(illustration):
    root = ElementTree.fromstring(figure_svg(illustration.figure))
    return [element.text for element in root.iter("{http://www.w3.org/2000/svg}text")]


def assert_is_legible(figure):
    """No two texts overlap, and none leaves the figure."""
    figure.set_dpi(300)  # at which hinting no longer widens the letters
    FigureCanvasAgg(figure).draw()
    texts = list(figure.axes[0].texts)
    for axis in (axis for axes in figure.axes[1:] for axis in (axes.xaxis, axes.yaxis)):
        low, high = sorted(axis.get_view_interval())
        texts += [t.label1 for t in axis.get_major_ticks() if low <= t.get_loc() <= high]
    level = [text for text in texts if text.get_text() and text.get_rotation() != 45]
    boxes = [(text.get_text(), text.get_window_extent().padded(-2)) for text in level]
    for words, box in boxes:
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), words
    for (first, a), (second, b) in combinations(boxes, 2):
        assert not a.overlaps(b), (first, second)


def test_the_headline_figure_joins_and_names_the_planted_regions(coupling):
    content, planted = coupling
    overlay = thresholded_maps(content)[0].overlay
    assert set(np.flatnonzero(np.isfinite(overlay.values))) == planted
    assert {end for line in overlay.lines for end in line[:2]} == planted
    shown = headline_figure(content)
    texts = texts_of(shown)
    assert {"thalamus", "insula", "L", "R", "Change in coupling (Fisher z)"} <= set(texts)
    assert "Colour: p ≤ 0.05, corrected." in texts
    assert f"→ {CLASSES['case']}" in " ".join(texts)
    assert "Coupling rises in" in shown.alt and "thalamus" in shown.alt
    assert min(text.get_fontsize() for text in shown.figure.findobj(Text) if text.get_text()) >= 9


def test_every_figure_is_legible_and_has_its_words(coupling, three_classes):
    for content in (coupling[0], three_classes):
        for _, shown in group_figures(content):
            assert_is_legible(shown.figure)
            assert shown.caption.endswith(".") and shown.alt.endswith(".")
            assert "nan" not in f"{shown.caption} {shown.alt}".replace(",", " ").split()


def test_the_main_figure_is_180_mm_wide_with_a_caption_for_each_panel(coupling):
    shown = main_figure(coupling[0])
    assert shown.figure.get_figwidth() * 25.4 == pytest.approx(180)
    letters = [text for text in texts_of(shown) if text in set("abcdefg")]
    assert letters == list("abcdef")
    assert all(f"({letter}) " in shown.caption for letter in letters)
    assert shown.caption.count("permutation tests") == 1


def test_a_shared_figure_has_no_line_for_a_person(coupling):
    def n_lines(content):
        output = main_figure(content).figure.axes[-1]
        return sum(len(lines.get_segments()) for lines in output.collections)

    content, _ = coupling
    n_intervals = 4  # before and after, for each target
    assert n_lines(content) == n_intervals + len(content.result)
    assert n_lines(content.for_sharing()) == n_intervals


def test_many_classes_each_get_their_own_region(three_classes):
    alt = headline_figure(three_classes).alt
    for target, region in zip("ABC", "123", strict=True):
        assert f"towards {target}, rises in region {region}" in alt


def test_a_figure_says_so_if_nothing_is_significant():
    shown = headline_figure(content_for(cb.simulate("none", people=40, regions=8, frames=48)[0]))
    assert any(text.startswith("Largest changes") for text in texts_of(shown))
    assert "significant" in shown.caption and "Coloured changes are" not in shown.caption


def test_there_is_no_figure_if_nothing_flipped(coupling):
    result = coupling[0].result
    unflipped = replace(result, explanations=[e.altered(status="not_flipped") for e in result])
    content = prepare_content(unflipped, None, "none", None)
    assert headline_figure(content) is None and main_figure(content) is None
    assert not list(group_figures(content))


def test_an_svg_is_always_the_same_whatever_matplotlibs_settings(coupling):
    svg = figure_svg(main_figure(coupling[0]).figure)
    with mpl.rc_context({"text.usetex": True, "font.size": 30, "figure.facecolor": "black"}):
        assert figure_svg(main_figure(coupling[0]).figure) == svg
    assert len(svg) < 400_000


def test_a_clipped_colour_bar_gives_the_true_extreme():
    change = np.random.default_rng(0).uniform(-1, 1, (1, 40, 40))
    change[0, 3, 4] = 57
    findings = Findings(pictures={"why_not": Picture(["Δ Change"], change)})
    shown = analysis_figures(findings, has_time=False)["why_not"]
    assert "Full range: −1 to 57" in texts_of(shown)
    assert_is_legible(shown.figure)


@pytest.mark.parametrize(
    "text", ["L superior temporal gyrus", "7Networks_LH_Default_PFC_1", "对" * 40]
)
def test_wrapped_text_keeps_to_its_width(text):
    with styled(9):
        for width in range(30, 120, 7):
            lines = wrapped(text, width, 3)
            assert len(lines) <= 3 and max(map(text_width, lines)) <= width


def test_an_arrow_keeps_its_way_between_right_to_left_names():
    with styled(9):
        assert wrapped(format_direction("ضابطة", "مرضى"), 200, 1) == [
            "ضابطة \N{LEFT-TO-RIGHT MARK}→ مرضى"
        ]


def test_the_outlines_lie_where_nilearn_draws_them():
    from nilearn.plotting.glass_brain import plot_brain_schematics

    for view in glass.VIEWS:
        axes = Figure().subplots()
        plot_brain_schematics(axes, view.name)
        to_mni = axes.patches[0].get_transform() - axes.transData
        theirs = to_mni.transform(axes.patches[0].get_path().vertices)
        ours = glass.outline(view)[0].path.vertices[: len(theirs)]
        np.testing.assert_allclose((ours - view.shift) * [view.sign, 1], theirs)


def test_a_mesh_shows_its_nearer_face_with_the_front_towards_the_nose():
    triangle = np.array([[0.0, -10, 0], [0, 10, 0], [0, 10, 10]])  # tall at the front
    points = np.vstack([triangle + np.array([x, 0, 0]) for x in (-5, 5)])
    mesh = Mesh(points, np.array([[0, 1, 2], [3, 4, 5]]), "", "")
    left, right = (render_mesh(mesh, side, (40, 20)).vertex for side in (-1, 1))
    assert set(left.ravel()) == {-1, 0, 1, 2} and set(right.ravel()) == {-1, 3, 4, 5}
    assert (left[:, :20] >= 0).sum() > (left[:, 20:] >= 0).sum()
    assert (right[:, :20] >= 0).sum() < (right[:, 20:] >= 0).sum()
