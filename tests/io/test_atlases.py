"""Atlases' tables, and telling one atlas from another."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from counterbold.io.atlases.loading import load_atlas
from counterbold.io.layout.regions import align, name_columns
from counterbold.io.recording import Recording
from tests.support.files import AFFINE, gifti, nifti, noise, table

SPACED, JOINED = ["Left Thalamus", "Area 4", "Right Pole"], ["Left-Thalamus", "Area_4", "Pole_R"]


def lines(form, names, labels=(1, 2, 7)):
    return "".join(form.format(k, name) + "\n" for k, name in zip(labels, names, strict=True))


def fsl_xml(kind, indices):
    labels = lines('<label index="{}" x="1" y="2" z="3">{}</label>', SPACED, indices)
    return f"<atlas><header><type>{kind}</type></header><data>{labels}</data></atlas>"


LOOKUPS = {
    "plain": (lines("{} {}", SPACED), SPACED),
    "with a header": ("index name\n" + lines("{} {}", SPACED), SPACED),
    "names that all end in numbers": (
        lines("{} {}", ["Net 1", "Net 2", "Net 3"]),
        ["Net 1", "Net 2", "Net 3"],
    ),
    "separated": (lines("{},{},visual", SPACED), SPACED),
    "FreeSurfer": (
        "#$Id: FreeSurferColorLUT.txt\n\n#No. Label Name:   R G B A\n0  Unknown  0 0 0 0\n"
        + lines("{}   {}\t 70 130 180 0", JOINED)
        + lines("{}   {}  1 2 3 0", "abcde", range(1000, 1005)),
        JOINED,
    ),
    "FSL": (lines("{} 0.47 0.07 0.52 {}", JOINED), JOINED),
    "ITK-SNAP": (
        '####\n# IDX -R- -G- -B- -A-- VIS MSH LABEL\n####\n  0  0 0 0  0 0 0  "Clear Label"\n'
        + lines('  {}  255 0 0  1 1 1  "{}"', SPACED),
        SPACED,
    ),
    "AAL by index": (lines("{0} {1} 200{0}", JOINED), JOINED),
    "AAL by code": (lines("1{0} {1} {0}", JOINED), JOINED),
    "AAL for SPM": (lines("FAG\t{1}\t{0}", JOINED), JOINED),
    "under a title": ("My areas\n\n" + lines("{}\t{}", SPACED), SPACED),
    "labels with a point": (lines("{}.0\t{}", SPACED), SPACED),
    "FSL labels.xml": (fsl_xml("Label", (1, 2, 7)), SPACED),
    "FSL probabilities.xml": (fsl_xml("Probabilistic", (0, 1, 6)), SPACED),
    "AAL.xml": (
        f"<atlas>{lines('<label><index>{}</index><name>{}</name></label>', JOINED)}</atlas>",
        JOINED,
    ),
}
VOLUME = np.array([1, 2, 7, 0]).reshape(2, 2, 1)


@pytest.mark.parametrize("form", LOOKUPS)
def test_a_lookup_table_names_the_labels(tmp_path, form):
    content, names = LOOKUPS[form]
    (tmp_path / ("a.xml" if form.endswith("xml") else "a.txt")).write_text(content)
    atlas = cb.load_atlas(nifti(tmp_path / "a.nii", VOLUME))
    assert (atlas.labels, atlas.names) == ([1, 2, 7], names)


def schaefer(per_network):
    networks = [f"{side}H_{name}" for side in "LR" for name in ("Vis", "SomMot", "Default")]
    return [f"7Networks_{network}_{i + 1}" for network in networks for i in range(per_network)]


@pytest.mark.parametrize("per_network", [2, 6, 10])
def test_another_resolution_is_refused_though_its_names_fit(tmp_path, per_network):
    atlas = table(tmp_path / "atlas.tsv", {"index": range(1, 49), "name": schaefer(8)})
    with pytest.raises(cb.InputError, match=rf"other regions than atlas.tsv.* up to {per_network}"):
        cb.load(
            table(tmp_path / "a.csv", noise(9, 6 * per_network), schaefer(per_network)), atlas=atlas
        )
    lacking = table(tmp_path / "b.csv", noise(9, 38), schaefer(8)[:-10])
    assert cb.load(lacking, atlas=atlas)[0].missing.sum() == 10


def test_the_table_of_a_finer_atlas_is_refused(tmp_path):
    finer = table(tmp_path / "finer.tsv", {"index": range(1, 49), "name": schaefer(8)})
    with pytest.raises(cb.InputError, match="does not describe"):
        cb.load_atlas([nifti(tmp_path / "a.nii", VOLUME), finer])


def test_an_image_in_memory_is_an_atlas(tmp_path):
    x = noise(2, 2, 1, 9)
    atlas = nib.Nifti1Image(VOLUME.astype(np.int16), AFFINE)
    (scan,) = cb.load(nifti(tmp_path / "a.nii", x), atlas=atlas, standardize=False)
    np.testing.assert_allclose(scan.array, x.reshape(4, 9)[:3].T, rtol=1e-6)


def test_a_network_is_one_however_it_is_typed(tmp_path):
    regions = {"index": [1, 2, 3, 4], "network": ["VISUAL", "Visual", "Visual", None]}
    atlas = load_atlas(table(tmp_path / "atlas.tsv", regions))
    assert atlas.networks == ["Visual"] * 3 + [None]


def image_of(path, labels):
    return nifti(path, np.array([0, *labels]).reshape(-1, 1, 1))


def with_table(folder, labels, **columns):
    return load_atlas([image_of(folder / "a.nii", labels), table(folder / "names.csv", columns)])


@pytest.mark.parametrize("seed", range(40))
def test_a_table_names_the_labels_rightly_or_is_refused(tmp_path, seed):
    """However it is numbered, and whichever regions the image has lost."""
    rng = np.random.default_rng(seed)
    names = [f"Area{letter}" for letter in "ABCDEFGH"]
    labels = np.sort(rng.choice(np.arange(1, 9), rng.integers(6, 9), replace=False)).tolist()
    background, start = [([], 0), ([], 1), (["Unclassified"], 0), (["Background"], 1)][seed % 4]
    rows = [*background, *names]
    try:
        atlas = with_table(tmp_path, labels, index=start + np.arange(len(rows)), name=rows)
    except cb.InputError as error:
        assert "off by one" in str(error) and len(labels) < 8 and seed % 4 in (0, 3)
    else:
        assert (atlas.labels, atlas.names) == ([*range(1, 9)], names)


@pytest.mark.parametrize(
    ("labels", "index", "cause"),
    [
        ([1, 2, 3, 4], [2, 3, 4, 5], "no row for labels 1"),
        ([1, 2, 3, 4, 5], [1, 2, 3, 4], "no row for labels 5"),
        ([1, 2, 3, 9], [1, 2, 3, 4], "no row for labels 9"),
        ([1, 2, 3], [0, 1, 2, 3], "off by one"),
    ],
)
def test_a_table_that_counts_differently_is_refused(tmp_path, labels, index, cause):
    with pytest.raises(cb.InputError, match=f"names.csv does not describe a.nii.*{cause}"):
        with_table(tmp_path, labels, index=index, name=[*"abcd"])


def test_columns_of_a_table_are_known_by_their_values_and_each_guess_is_noted(tmp_path):
    columns = {"index": [0, 1, 2], "hemi": [*"LRL"], "parcel": [*"abc"], "network": [*"xxy"]}
    atlas = with_table(tmp_path, [1, 2, 3], **columns)
    assert (atlas.names, atlas.networks) == ([*"abc"], [*"xxy"])
    cohort = cb.load(table(tmp_path / "scan.csv", noise(9, 3), [*"abc"]), atlas=atlas)
    notes = " ".join(cb.inventory(cohort)["notes"])
    assert all(words in notes for words in ("1 is added", "'parcel'", "not used: hemi"))
    atlas = with_table(tmp_path, [2, 5, 7], index=[1, 2, 3], id=[2, 5, 7], name=[*"abc"])
    assert (atlas.labels, atlas.names) == ([2, 5, 7], [*"abc"])


def test_a_row_of_units_is_passed_over_and_a_bad_line_is_named(tmp_path):
    path = tmp_path / "regions.csv"
    path.write_text("index,name,x,y,z\n,,mm,mm,mm\n1,a,1,2,3\n2,b,4,5,6\n")
    atlas = load_atlas(path)
    assert atlas.coordinates.tolist() == [[1, 2, 3], [4, 5, 6]] and "line 2" in atlas.notes[0]
    path.write_text("index,name\n\n1,a\n2,b\n3,c\nTotal,3\n")
    with pytest.raises(cb.InputError, match="line 6, has 'Total' under 'index'"):
        load_atlas(path)


def test_a_file_beside_the_atlas_that_is_no_table_is_not_used(tmp_path):
    (tmp_path / "a.txt").write_text("These areas were drawn in 2020.\nAsk before use.\n")
    atlas = load_atlas(image_of(tmp_path / "a.nii", [1, 2]))
    assert atlas.names == ["1", "2"] and "a.txt, beside the atlas, is not used" in atlas.notes[-1]


@pytest.mark.parametrize(("dtype", "last"), [(np.int16, 7), (np.int16, 12175), (np.uint8, 200)])
def test_labels_that_scaling_has_moved_are_whole_again(tmp_path, dtype, last):
    image = nib.Nifti1Image(np.array([0.0, 1, 2, 3, last]).reshape(-1, 1, 1), AFFINE, dtype=dtype)
    image.to_filename(tmp_path / "a.nii")
    assert load_atlas(tmp_path / "a.nii").labels == [1, 2, 3, last]


def test_regions_that_count_from_0_are_not_taken_for_the_background(tmp_path):
    with pytest.raises(cb.InputError, match="count from 0"):
        load_atlas(gifti(tmp_path / "a.label.gii", [[-1, 0, 0, 1, 1, 2, 2]]))


def test_a_table_with_the_other_hemisphere_first_is_refused(tmp_path):
    gifti(tmp_path / "a.L.label.gii", [[1, 2]])
    image = gifti(tmp_path / "a.R.label.gii", [[3, 4]])
    names = ["L_V1", "L_MT", "R_V1", "R_MT"]
    right, swapped = (
        table(tmp_path / f"{i}.tsv", {"index": [1, 2, 3, 4], "name": order})
        for i, order in enumerate([names, names[::-1]])
    )
    assert load_atlas([image, right]).names == names
    with pytest.raises(cb.InputError, match="4 regions would lie in the other hemisphere"):
        load_atlas([image, swapped])


def test_unnamed_columns_may_be_the_regions_that_the_image_has(tmp_path):
    atlas = with_table(tmp_path, [1, 3, 4], index=[1, 2, 3, 4], name=[*"abcd"])
    x = noise(9, 3)
    np.save(tmp_path / "scan.npy", x)
    (scan,) = cb.load(
        tmp_path / "scan.npy", atlas=atlas, layout="frames,regions", standardize=False
    )
    assert scan.missing.tolist() == [False, True, False, False]
    np.testing.assert_allclose(scan.array[:, [0, 2, 3]], x, rtol=1e-6)


def test_columns_numbered_from_0_are_never_off_by_one(tmp_path):
    atlas = image_of(tmp_path / "a.nii", range(1, 9))
    x = noise(12, 8)
    header = [f"ROI_{i}" for i in range(8)]
    (scan,) = cb.load(table(tmp_path / "whole.csv", x, header), atlas=atlas, standardize=False)
    np.testing.assert_allclose(scan.array, x, rtol=1e-6)
    gapped = table(tmp_path / "gapped.csv", x[:, 1:], header[:3] + header[4:])
    with pytest.raises(cb.InputError, match="off by 1"):
        cb.load(gapped, atlas=atlas)


def glasser(path, sides):
    areas = ["V1", *(f"area{i}x" for i in range(179))]
    names = [f"{side}_{area}_ROI" for side in sides for area in areas]
    return table(path, {"index": range(1, 361), "name": names})


@pytest.mark.parametrize("sides", ["LR", "RL"])
def test_glassers_order_is_never_assumed(tmp_path, sides):
    atlas = glasser(tmp_path / "atlas.tsv", sides)
    x = noise(9, 360)
    left_first = glasser(tmp_path / "order.tsv", "LR")
    numbers = [f"ROI_{i + 1}" for i in range(360)]
    unnamed = table(tmp_path / "a.csv", x, header=False)
    for scan in (unnamed, table(tmp_path / "b.csv", x, numbers)):
        with pytest.raises(cb.InputError, match=r"two orders.*--columns"):
            cb.load(scan, atlas=atlas)
    cohort = cb.load(unnamed, atlas=atlas, columns=left_first, standardize=False)
    left_v1 = cohort.regions.index("L_V1_ROI")
    np.testing.assert_allclose(cohort[0].array[:, left_v1], x[:, 0], rtol=1e-6)
    named = name_columns(Recording(tmp_path, "b", x, numbers), load_atlas(left_first))
    assert np.array_equal(align([named], cohort.atlas, True).apply(named)[:, left_v1], x[:, 0])


def test_a_pipelines_atlas_is_found_from_a_subjects_folder(tmp_path):
    func = tmp_path / "sub-1/func"
    table(func / "sub-1_task-x_atlas-Two_stat-mean_timeseries.tsv", noise(9, 2), ["a", "b"])
    for name, networks in (("TwoMore", "pq"), ("Two", "xy")):
        path = tmp_path / f"sourcedata/atlases/tpl-fsLR/tpl-fsLR_atlas-{name}_den-91k_dseg.tsv"
        table(path, {"index": [1, 2], "label": ["a", "b"], "network_label": [*networks]})
    assert cb.load(func, atlas="Two").atlas.networks == ["x", "y"]


def test_every_real_atlas_has_its_names_on_their_own_side(real_data):
    patterns = ("*.nii.gz", "*.dlabel.nii", "*.label.gii", "*.annot", "*.?sv", "mmp*.npz")
    for path in (path for form in patterns for path in real_data.glob(f"atlases/*/{form}")):
        atlas = load_atlas(path)
        assert len(atlas) in (100, 200, 360, 379, 400), path
        assert not any("hemisphere" in note or "lacks" in note for note in atlas.notes), path
    coarse = next(real_data.glob("atlases/schaefer/atlas-Schaefer1007*.nii.gz"))
    fine = next(real_data.glob("atlases/schaefer/atlas-Schaefer2007*.nii.gz"))
    with pytest.raises(cb.InputError, match="does not describe"):
        load_atlas([fine, coarse.with_name("atlas-Schaefer1007_dseg.tsv")])


@pytest.mark.parametrize("header", ["", "Region\n", "roi_name\n", "Background\n"])
def test_a_list_of_names_alone_gives_the_regions_in_order(tmp_path, header):
    (tmp_path / "regions.txt").write_text(header + "\n".join(SPACED))
    atlas = load_atlas(tmp_path / "regions.txt")
    assert (atlas.names, atlas.labels) == (SPACED, [1, 2, 3])
    with pytest.raises(cb.InputError, match="no column of whole labels"):
        load_atlas(
            [nifti(tmp_path / "a.nii", np.arange(8).reshape(2, 2, 2)), tmp_path / "regions.txt"]
        )


def test_frames_without_labels_or_without_a_header():
    with_networks = pd.DataFrame({"name": SPACED, "network": list("aab")})
    for frame in pd.Series(SPACED), pd.DataFrame(enumerate(SPACED, 1)), with_networks:
        assert load_atlas(frame).names == SPACED
    assert load_atlas(with_networks).networks == list("aab")


def test_a_list_of_names_orders_columns_by_name(tmp_path):
    np.save(tmp_path / "sub-1.npy", x := noise(20, 3))
    atlas = pd.DataFrame({"index": [1, 2, 3], "name": SPACED})
    cohort = cb.load(tmp_path, atlas=atlas, columns=pd.Series(SPACED[::-1]), standardize=False)
    np.testing.assert_allclose(cohort[0].array, x[:, ::-1], rtol=1e-6)
