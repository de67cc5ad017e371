"""Anatomical names, against well-known MNI landmarks."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from counterbold.data.brain.anatomy import Anatomy, ImageFormat
from counterbold.data.brain.atlas import CORTEX, Atlas, Region, Surface, Volume
from counterbold.data.brain.bundled import aal_atlas, vertex_coordinates
from counterbold.data.brain.places import anatomy_credit, place_names, place_table, places_in_words
from counterbold.data.brain.reference import default_reference
from counterbold.data.brain.spaces import FSAVERAGE, MNI, NATIVE, Space, apply_affine
from counterbold.data.factors import FactorChange
from counterbold.errors import InputError
from counterbold.io.atlases.reference import with_reference
from counterbold.stats.clusters import cluster_table

LANDMARKS = {
    "left thalamus": (-10, -18, 8),
    "right thalamus": (12, -18, 8),
    "left insula": (-36, 16, 2),
    "right precentral gyrus": (40, -14, 60),
    "left calcarine cortex": (-8, -88, 0),
    "right lingual gyrus": (16, -64, -6),
    "left anterior cingulate cortex": (-6, 38, 14),
    "right cerebellar crus I": (38, -68, -32),
    "left amygdala": (-24, -2, -18),
    "right putamen": (26, 4, 2),
    "brainstem": (2, -28, -32),
}
AFFINE = np.array([[-3.0, 0, 0, 90], [0, 3, 0, -126], [0, 0, 3, -72], [0, 0, 0, 1]])
POINTS = apply_affine(np.indices((61, 73, 61)).transpose(1, 2, 3, 0), AFFINE)


def spheres(*regions, radius=5):
    """A label volume. Each region is a list of centres."""
    labels = np.zeros(POINTS.shape[:3], np.int32)
    for label, centres in enumerate(regions, 1):
        for centre in centres:
            labels[np.linalg.norm(POINTS - centre, axis=-1) <= radius] = label
    return Volume(labels, AFFINE)


def atlas_of(*parts, names=None, space=MNI, mesh=""):
    count = max(int(part.labels.max()) for part in parts)
    names = names or [str(label) for label in range(1, count + 1)]
    regions = tuple(Region(label, name) for label, name in enumerate(names, 1))
    return Atlas(regions, parts, "mine.nii", space=Space(space, "its name"), mesh=Space(mesh))


def anatomy_of(atlas):
    return Anatomy.of(atlas, None).with_names(atlas.names)


def centres_only(points):
    regions = tuple(Region(i, str(i), xyz=point) for i, point in enumerate(points, 1))
    return anatomy_of(Atlas(regions))


def voxels_of(mask, **fields):
    labels = np.zeros(mask.shape, int)
    labels[mask] = np.arange(1, mask.sum() + 1)
    volume = Volume(labels, AFFINE)
    anatomy = Anatomy((volume,), labels[mask], (), volume.points, space=Space(MNI), **fields)
    return anatomy.with_names(list(map(str, labels[mask])))


@pytest.fixture(scope="module")
def landmarks():
    return anatomy_of(atlas_of(spheres(*([point] for point in LANDMARKS.values()))))


def test_parcels_and_centres_get_the_names_of_landmarks(landmarks):
    for anatomy in landmarks, centres_only(LANDMARKS.values()):
        assert list(place_table(anatomy).anatomy) == list(LANDMARKS)
    table = place_table(landmarks)
    assert np.abs(table[["x", "y", "z"]].to_numpy() - list(LANDMARKS.values())).max() < 1.5
    assert list(table.hemisphere[:2]) == ["left", "right"]
    assert list(table.system[3:5]) == ["motor cortex", "visual cortex"]
    assert place_names(["4", "1"], landmarks) == ["R precentral (4)", "L thalamus (1)"]
    assert "Rolls" in anatomy_credit(landmarks).citation


def test_every_region_of_the_reference_has_a_name():
    (named,), (labelled,) = default_reference().parts, aal_atlas().parts
    assert np.array_equal(named.labels > 0, labelled.labels > 0)


def test_places_merge_into_few_words(landmarks):
    def words(*labels, **options):
        return places_in_words(map(str, labels), landmarks, **options)

    assert words(1, 2, 3) == "both thalami and the left insula"
    assert words(5, 4, 6) == "the bilateral visual cortex and the right motor cortex"
    assert words(11, 8, 9, most=1) == "the brainstem and 2 other areas"
    assert words(11, 8, 9, most=1, count_others=False) == "the brainstem"
    assert words() == ""


def test_a_factor_is_described_by_its_anatomy(landmarks):
    def description(*regions, anatomy=landmarks):
        numbers = dict.fromkeys(["value", "typical", "after", "share"], 1.0)
        factor = FactorChange(
            number=0,
            feature="connections",
            regions=regions,
            is_group=False,
            is_changed=True,
            **numbers,
        )
        return factor.in_words(landmarks.names, anatomy)["description"]

    assert description(0, 1) == "coupling between L thalamus (1) and R thalamus (2)"
    assert description(0, 1, 4, 5) == (
        "coupling among 4 regions of both thalami and the bilateral visual cortex"
    )
    assert description(0, 1, 4, anatomy=None) == "coupling among regions 1, 2 and 5"


def test_neighbouring_systems_are_joined_only_on_one_side():
    points = [(40, -14, 60), (50, -24, 52), (-50, -24, 52)]
    anatomy = centres_only(points)
    assert places_in_words("12", anatomy) == "the right motor and somatosensory cortex"
    assert (
        places_in_words("13", anatomy) == "the right motor cortex and the left somatosensory cortex"
    )


def test_real_atlases_get_their_known_names(real_data):
    def places(*files):
        atlas = cb.load_atlas([real_data / file for file in files])
        return place_table(anatomy_of(atlas)).set_index("region")

    assert list(places("abide/CC200.nii.gz").label[["18", "45"]]) == [
        "R thalamus (18)",
        "L thalamus (45)",
    ]
    mist = places("atlases/MIST122.nii.gz", "atlases/MIST122.tsv")
    assert mist.anatomy["AINS_v"] == "bilateral insula"
    assert mist.label["AMY"] == "L+R amygdala (AMY)"
    assert mist.label["L_MOTnet_dl"] == "L sensorimotor (L_MOTnet_dl)"
    assert mist.hemisphere["L_FP_l"] == "right"
    (dlabel,) = real_data.glob("atlases/glasser/*.dlabel.nii")
    assert list(places(dlabel).label[["L_V1_ROI", "R_4_ROI"]]) == [
        "L calcarine (L_V1)",
        "R precentral (R_4)",
    ]


def test_a_bilateral_parcel_is_named_by_its_overlap_and_not_its_centre():
    anatomy = anatomy_of(atlas_of(spheres([(-36, 16, 2), (38, 16, 2)])))
    place = place_table(anatomy).iloc[0]
    assert (place.hemisphere, place.anatomy) == ("both", "bilateral insula")
    assert place_table(centres_only([(1, 16, 2), (0, -18, 8)])).anatomy.isna().all()


def test_the_image_is_trusted_over_a_name_and_anatomy_is_not_doubled():
    volume = spheres([(-10, -18, 8)], [(12, -18, 8)])
    table = place_table(anatomy_of(atlas_of(volume, names=["R_THAL_d", "Thalamus_R"])))
    assert list(table.label) == ["L thalamus (R_THAL_d)", "Thalamus_R"]
    assert list(table.hemisphere) == ["left", "right"]


def test_poor_overlap_gives_near_or_no_name():
    white_matter, above_the_brain, beside_the_caudate = (-26, -10, 32), (0, 60, 80), (-22, 0, 22)
    table = place_table(centres_only([white_matter, above_the_brain, beside_the_caudate]))
    assert table.anatomy[:2].isna().all()
    assert table.anatomy[2] == "near left caudate nucleus"
    scattered = anatomy_of(atlas_of(spheres(LANDMARKS.values())))
    assert place_names(["1"], scattered) == ["1"]


def test_outside_mni_space_only_a_name_tells_the_hemisphere():
    volume = spheres([(-10, -18, 8)], [(12, -18, 8)], [(26, 4, 2)])
    anatomy = anatomy_of(atlas_of(volume, names=["1", "RH_Vis_1", "MOTnet_l"], space=NATIVE))
    table = place_table(anatomy)
    assert table[["x", "anatomy", "system"]].isna().all(axis=None)
    assert list(table.hemisphere.fillna("")) == ["", "right", ""]
    assert list(table.label) == list(anatomy.names)
    assert anatomy_credit(anatomy) is None


@pytest.mark.parametrize("size, mesh", [(10_242, ""), (163_842, FSAVERAGE), (32_492, "")])
def test_surface_parcels_are_named(size, mesh):
    points = vertex_coordinates(Surface(np.zeros(size, int), CORTEX["L"]), Space(mesh))
    labels = np.zeros(size, int)
    for label, centre in enumerate([(-36, 10, 2), (-8, -88, 0)], 1):
        labels[np.linalg.norm(points - centre, axis=1) < 7] = label
    table = place_table(anatomy_of(atlas_of(Surface(labels, CORTEX["L"]), space="", mesh=mesh)))
    assert list(table.anatomy) == ["left insula", "left calcarine cortex"]
    assert table.y[0] == pytest.approx(10, abs=3)


@pytest.mark.parametrize("size, mesh", [(10_242, "onavg"), (163_842, ""), (500, "")])
def test_an_unknown_mesh_gives_only_the_hemisphere(size, mesh):
    surface = Surface(np.ones(size, int), CORTEX["R"])
    place = place_table(anatomy_of(atlas_of(surface, space="", mesh=mesh))).iloc[0]
    assert place.hemisphere == "right"
    assert place[["x", "anatomy"]].isna().all()


def test_no_vertex_of_the_cortex_is_named_after_the_subcortex():
    vertices = nib.cifti2.BrainModelAxis.from_surface(np.arange(10_242), 10_242, "cortex_left")
    anatomy = Anatomy.of(None, vertices).with_names([str(i + 1) for i in range(10_242)])
    names = place_table(anatomy).anatomy
    assert names.notna().mean() > 0.9
    assert not names.str.contains("cerebel|thalamus|putamen|brainstem|right").any()


def test_voxels_and_clusters_are_named():
    anatomy = voxels_of(spheres([(-36, 15, 3), (12, -18, 9)], radius=4).labels > 0)
    table = place_table(anatomy)
    assert table.label.is_unique
    assert "L insula (-36, 15, 3)" in set(table.label)
    effect = np.where(table.x < 0, 2.0, 1.0)
    regions = pd.DataFrame({"region": table.region, "effect": effect}).assign(
        source="a", target="b", measure="activation", significant=True, p_corrected=0.01
    )
    clusters = cluster_table(regions, anatomy)
    assert list(clusters.anatomy) == ["left insula", "right thalamus"]
    assert list(clusters.areas) == ["the left insula", "the right thalamus"]
    assert list(clusters.hemisphere) == ["left", "right"]


def test_cifti_voxels_take_their_structures_names():
    mask = spheres([(39, -69, -33), (-27, -9, 33)], radius=1).labels > 0
    structures = (("CIFTI_STRUCTURE_CEREBELLUM_RIGHT", 1), ("CIFTI_STRUCTURE_CAUDATE_LEFT", 1))
    anatomy = voxels_of(mask, image_format=ImageFormat("cifti", structures=structures))
    assert list(place_table(anatomy).anatomy) == ["right cerebellar crus I", "left caudate nucleus"]


def test_the_users_reference_names_regions_in_any_space():
    regions = spheres([(-10, -18, 8)], [(12, -18, 8)], [(26, 4, 2)])
    nuclei = spheres([(-10, -18, 8)], [(12, -18, 8)], radius=8)
    anatomy = anatomy_of(atlas_of(regions, space="MNIInfant"))
    reference = atlas_of(nuclei, names=["Left-Pulvinar", "Pulvinar (right)"], space="MNIInfant")
    named = with_reference(anatomy, reference)
    assert place_names(named.names, named) == ["L Pulvinar (1)", "R Pulvinar (2)", "3"]
    assert anatomy_credit(named) == ("mine.nii", None)
    assert "mine" not in anatomy_credit(named.without_file_names()).name


def test_the_users_reference_may_lie_on_the_same_mesh():
    parcels = Surface(np.repeat([1, 2], 50), CORTEX["L"])
    gyri = Surface(np.repeat([1, 2], [45, 55]), CORTEX["L"])
    reference = atlas_of(gyri, names=["ctx-lh-precentral", "lh_bankssts"], space="")
    named = with_reference(anatomy_of(atlas_of(parcels, space="")), reference)
    assert list(place_table(named).anatomy) == ["left precentral", "left bankssts"]


def test_a_useless_reference_is_refused(landmarks, tmp_path):
    volume = spheres([(-10, -18, 8)])
    nib.save(nib.Nifti1Image(volume.labels, AFFINE), tmp_path / "bare.nii.gz")
    (tmp_path / "names.csv").write_text("index,name\n1,Thalamus\n")
    for reference, message in [
        (tmp_path / "bare.nii.gz", "bare.nii.gz has no names"),
        (tmp_path / "names.csv", "needs a label image"),
        (atlas_of(volume, names=["A"], space="MNIInfant"), "is in space MNIInfant"),
        (atlas_of(spheres([(0, 60, 80)]), names=["A"]), "overlaps none"),
    ]:
        with pytest.raises(InputError, match=message):
            with_reference(landmarks, reference)


def test_simulated_regions_have_no_anatomy():
    names = cb.simulate(people=4, regions=4, frames=16)[0].regions
    table = place_table(Anatomy().with_names(names))
    assert list(table.label) == list(names)
    assert table.anatomy.isna().all()
