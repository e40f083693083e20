"""Each op's launches, syncs and workspace, on the first of its `python -m cuvision check` calls."""

import gc

import numpy as np

from cuvision._core.dtypes import FLOAT32
from cuvision._diagnostics.check import arrays_in
from cuvision._diagnostics.samples import samples
from tests.emulator import control

COLUMNS = "Op", "Arrays", "Launches", "BLAS calls", "Host syncs", "Workspace bytes"


def rows(gpu):
    for name, (sample, *_) in samples(FLOAT32, "NCHW").items():
        call = sample.converted(gpu.xp.asarray)
        gc.collect()
        with control.counting() as counts:
            result = call.run()
        # What is still held at the end is the result.
        workspace = counts.peak_bytes - counts.held_bytes
        # A letterbox's tables are on the host, and so are run lengths.
        on_device = [] if name == "rle_encode" else getattr(result, "images", result)
        assert counts.held_bytes >= sum(array.nbytes for array in arrays_in(on_device))
        assert counts.uploads == counts.sorts == 0
        del result, on_device
        given = [value[0] if isinstance(value, list) else value for value in sample.arguments]
        shapes = ["×".join(map(str, x.shape)) for x in given if isinstance(x, np.ndarray)]
        shapes = ", ".join(shapes[name.endswith("_backward") :][:2])
        yield (
            f"`{name}`",
            shapes,
            *map("{:,}".format, (counts.launches, counts.matmuls, counts.syncs, workspace)),
        )
