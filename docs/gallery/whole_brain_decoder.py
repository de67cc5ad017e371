"""Which voxels tell nilearn's decoder whether a contrast is A − B or B − A?

python whole_brain_decoder.py CONTRASTS

CONTRASTS holds one image for each person, named sub-*.nii.gz.
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from nilearn.decoding import Decoder
from sklearn.model_selection import GroupKFold

import counterbold as cb

# Everyone gives two maps: their contrast, and its negative.
maps = Path("signed_contrasts")
maps.mkdir(exist_ok=True)
for file in Path(sys.argv[1]).glob("sub-*.nii.gz"):
    person = file.name.removesuffix(".nii.gz").split("_")[0]
    image = nib.load(file)
    values = np.nan_to_num(image.get_fdata(dtype=np.float32))
    for order, signed in {"AminusB": values, "BminusA": -values}.items():
        nib.save(nib.Nifti1Image(signed, image.affine), maps / f"{person}_contrast-{order}.nii.gz")
cohort = cb.load(maps, label="contrast")


def decoder_of(scans):
    images = [maps / f"{scan.name}.nii.gz" for scan in scans]
    by_person = GroupKFold(3)
    decoder = Decoder("svc", mask_strategy="whole-brain-template", standardize=False, cv=by_person)
    return decoder.fit(images, scans.labels, groups=scans.participants)


# With so few people, explain them all: each by the decoder of the other half.
first, second = cohort.split(test=0.5)
folds = [(decoder_of(first), second.people), (decoder_of(second), first.people)]
result = cb.explainer().fit(cohort, cb.Classifier.from_folds(folds)).explain(cohort)

clusters = cb.summarize(result).clusters
print(clusters[["target", "sign", "n_voxels", "x", "y", "z", "anatomy"]].to_string())
cb.export(result, "whole_brain_decoder", "report,maps,png")
result[0].to_image("difference").to_filename("one_edit.nii.gz")
