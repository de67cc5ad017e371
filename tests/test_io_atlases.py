"""Atlases' tables, and telling one atlas from another."""

import nibabel as nib
import numpy as np
import pytest

import counterbold as cb
from counterbold.io.atlas import load_atlas
from tests.files import AFFINE, nifti, noise, table

SPACED, JOINED = ["Left Thalamus", "Area 4", "Right Pole"], ["Left-Thalamus", "Area_4", "Pole_R"]


def lines(form, names, labels=(1, 2, 7)):
    return "".join(form.format(k, name) + "\n" for k, name in zip(labels, names, strict=True))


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


def schaefer(each):
    networks = [f"{side}H_{name}" for side in "LR" for name in ("Vis", "SomMot", "Default")]
    return [f"7Networks_{network}_{i + 1}" for network in networks for i in range(each)]


@pytest.mark.parametrize("each", [2, 6, 10])
def test_another_resolution_is_refused_though_its_names_fit(tmp_path, each):
    atlas = table(tmp_path / "atlas.tsv", {"index": range(1, 49), "name": schaefer(8)})
    with pytest.raises(cb.InputError, match=rf"other regions than atlas.tsv.* up to {each}"):
        cb.load(table(tmp_path / "a.csv", noise(9, 6 * each), schaefer(each)), atlas=atlas)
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
