"""One small file in each format, written without the readers' help."""

import json
import struct

import h5py
import numpy as np
import pyarrow as pa
from pyarrow import parquet
from safetensors.numpy import save_file

VALUES = np.random.default_rng(0).integers(100, size=(7, 5)).astype(np.float32)
IDS = np.array([5, 2**32 + 1, 0, 9, 8, 70, 3])
LABELS = ["the", "café", ",", '"', "007", "表", "nan"]
DTYPES = {
    "fvecs": "<f4",
    "ivecs": "<i4",
    "bvecs": "u1",
    "fbin": "<f4",
    "f16bin": "<f2",
    "ibin": "<i4",
    "u8bin": "u1",
    "i8bin": "i1",
}
WITH_IDS = ["npz", "safetensors", "parquet", "hdf5", "csv", "jsonl"]
WITH_LABELS = ["npz", "parquet", "hdf5", "csv", "vec", "txt", "bin", "jsonl"]
SUFFIXES = sorted({"npy", *DTYPES, *WITH_IDS, *WITH_LABELS})


def safetensors_bytes(header, data):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def write(folder, suffix):
    path = folder / f"向量.{suffix}"
    if suffix in DTYPES:
        rows = [row.astype(DTYPES[suffix]).tobytes() for row in VALUES]
        if suffix.endswith("vecs"):
            path.write_bytes(b"".join(struct.pack("<i", 5) + row for row in rows))
        else:
            path.write_bytes(struct.pack("<II", 7, 5) + b"".join(rows))
    elif suffix == "npy":
        np.save(path, VALUES)
    elif suffix == "npz":
        np.savez_compressed(path, anything=VALUES, ids=IDS, labels=LABELS)
    elif suffix == "safetensors":
        save_file({"weight": VALUES, "ids": IDS}, path)
    elif suffix == "parquet":
        parquet.write_table(pa.table({"id": IDS, "title": LABELS, "emb": list(VALUES)}), path)
    elif suffix == "hdf5":
        with h5py.File(path, "w") as file:
            file.update(train=VALUES, test=VALUES[:2] + 1, ids=IDS, labels=LABELS)
    elif suffix == "bin":
        rows = zip(LABELS, VALUES, strict=True)
        path.write_bytes(
            b"7 5\n" + b"".join(f"{w} ".encode() + v.tobytes() + b"\n" for w, v in rows)
        )
    elif suffix == "jsonl":
        rows = zip(IDS.tolist(), LABELS, VALUES.tolist(), strict=True)
        path.write_text(
            "".join(json.dumps({"id": i, "name": w, "v": v}) + "\n" for i, w, v in rows)
        )
    elif suffix == "csv":
        cells = ['"' + label.replace('"', '""') + '"' for label in LABELS]
        rows = zip(IDS, cells, *VALUES.T, strict=True)
        lines = ["id,name,e0,e1,e2,e3,e4", *(",".join(map(str, row)) for row in rows)]
        path.write_bytes("\n".join(lines).encode())
    else:
        lines = [" ".join(map(str, row)) + " \n" for row in zip(LABELS, *VALUES.T, strict=True)]
        path.write_bytes(("7 5\n" * (suffix == "vec") + "".join(lines)).encode())
    return path
