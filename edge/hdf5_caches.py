"""Keeps HDF5's caches from growing with the length of a file that is gone through once."""

import h5py

_INDEX_BYTES = 2**19


def with_small_index_cache(file: h5py.File) -> h5py.File:
    config = file.id.get_mdc_config()
    config.min_size = config.initial_size = config.max_size = _INDEX_BYTES
    file.id.set_mdc_config(config)
    return file


def without_chunk_cache(group: h5py.Group, name: str) -> h5py.Dataset:
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_chunk_cache(1, 0, 1)
    return h5py.Dataset(h5py.h5d.open(group.id, name.encode(), access), readonly=True)
