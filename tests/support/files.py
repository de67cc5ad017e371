"""Writers of the files that users bring."""

import json

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
from nibabel import cifti2
from scipy.io import savemat

AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])


def noise(*shape, seed=0):
    """Draw seeded standard normal values of this shape."""
    return np.random.default_rng(seed).standard_normal(shape)


def zscore(x):
    return (x - x.mean(0)) / x.std(0)


def at(path):
    """Make the path's folder, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def table(path, values, columns=None, header=True):
    """Write values as a spreadsheet, CSV or TSV file, by the path's ending."""
    frame = pd.DataFrame(values, columns=columns)
    if path.suffix == ".xlsx":
        frame.to_excel(at(path), index=False, header=header)
    else:
        separator = "," if ".csv" in path.name else "\t"
        frame.to_csv(at(path), sep=separator, index=False, header=header, na_rep="n/a")
    return path


NAMES = ["V1", "MT", "FEF", "PCC", "IPS"]


def scans(folder, *names, frames=12):
    """Write a table of NAMES under each name. Its first value is its index among `names`."""
    for index, name in enumerate(names):
        x = noise(frames, len(NAMES), seed=index)
        x[0, 0] = index
        table(folder / name, x, NAMES)
    return folder


def in_written_order(cohort):
    """Sort a cohort of `scans`, loaded without standardizing, as it was written."""
    return sorted(cohort, key=lambda scan: scan.array.flat[0])


def cells(rows):
    """Make a MATLAB cell array from rows of arrays."""
    grid = np.empty((len(rows), len(rows[0])), object)
    for index in np.ndindex(grid.shape):
        grid[index] = rows[index[0]][index[1]]
    return grid


def sidecar(path, **fields):
    at(path).write_text(json.dumps(fields))


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path


def matlab_v73(path, **arrays):
    """HDF5 behind MATLAB's 512-byte header, with each array transposed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            _matlab_dataset(file, name, array)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def _matlab_dataset(file, name, array):
    is_cell = array.dtype == object
    if is_cell:
        refs = [
            _matlab_dataset(file, f"#refs#/{name}{i}", inner) for i, inner in enumerate(array.flat)
        ]
        array = np.array(refs, h5py.ref_dtype).reshape(array.shape)
    dataset = file.create_dataset(name, data=array.T, dtype=array.dtype)
    dataset.attrs["MATLAB_class"] = np.bytes_("cell" if is_cell else "double")
    return dataset.ref


def matlab_v5(path, **arrays):
    savemat(at(path), arrays)
    return path


def nifti(path, data, affine=AFFINE, tr=None):
    image = nib.Nifti1Image(np.asarray(data, np.float32), affine)
    if tr:
        image.header.set_xyzt_units("mm", "sec")
        image.header.set_zooms((*image.header.get_zooms()[:3], tr))
    image.to_filename(at(path))
    return path


def gifti(path, rows, **meta):
    arrays = [nib.gifti.GiftiDataArray(np.asarray(row, np.float32)) for row in rows]
    nib.GiftiImage(darrays=arrays, meta=nib.gifti.GiftiMetaData(meta)).to_filename(at(path))
    return path


def cortex(side, vertices, mesh=12):
    """Make the CIFTI axis of these vertices of the Left or Right cortex."""
    return cifti2.BrainModelAxis.from_surface(vertices, mesh, f"Cortex{side}")


def cifti(path, data, columns, rows=None):
    rows = cifti2.SeriesAxis(0, 0.72, len(data)) if rows is None else rows
    cifti2.Cifti2Image(np.asarray(data, np.float32), (rows, columns)).to_filename(at(path))
    return path


def ptseries(path, data, names):
    parcels = [(name, cortex("Left", [i], len(names))) for i, name in enumerate(names)]
    return cifti(path, data, cifti2.ParcelsAxis.from_brain_models(parcels))


def dlabel(path, labels, space, names):
    legend = {key: (name, (0, 0, 0, 1)) for key, name in names.items()}
    return cifti(path, [labels], space, cifti2.LabelAxis(["atlas"], [legend]))
