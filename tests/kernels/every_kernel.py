"""Launch every kernel, in both layouts, for compute-sanitizer to watch."""

import cupy
import numpy as np

import cuvision
from cuvision._core.dispatch.entries import ENTRIES
from cuvision._core.dtypes import FLOAT16, FLOAT32
from cuvision._diagnostics.samples import Sample, samples
from cuvision._gpu import loader
from cuvision._gpu.signatures import find_kernels
from cuvision._gpu.sources import read_source, source_names
from cuvision._ops.suppression.gpu import ranking
from tests.support.helpers import noise
from tests.support.scenes import scene


def calls(dtype, layout):
    for name, own in samples(dtype, layout).items():
        yield from own
        if "deterministic" in ENTRIES[name].parameters:
            yield own[0]._replace(options=own[0].options | {"deterministic": True})


def rarer_calls():
    boxes, images, many = scene(20), noise(2, 3, 9, 9), ranking.MAX_TO_COUNT + 1
    yield Sample(cuvision.roi_align, (images, [boxes, boxes[:5]], 2), {})
    yield Sample(cuvision.warp, (images, noise(2, 2, 3), 5), {})
    yield Sample(cuvision.warp, (images, noise(2, 2, 3).tolist(), 5), {})
    yield Sample(cuvision.box_iou, (boxes, boxes), {"paired": True})
    yield Sample(cuvision.batched_nms, (boxes, noise(20), np.round(noise(20)), 0.5), {})
    yield Sample(cuvision.nms, (scene(many), noise(many), 0.5), {"max_detections": 50})
    yield Sample(
        cuvision.affine_grid_backward, (noise(1, 40, 40, 2), noise(1, 2, 3), (1, 1, 40, 40)), {}
    )


def main():
    cupy.cuda.set_allocator(None)  # an overrun would otherwise stay within the pool's memory
    loaded, load = set(), loader.Kernel.__init__

    def note_and_load(kernel, source, name="", **options):
        loaded.add((source, name or source.rpartition("/")[2]))
        load(kernel, source, name, **options)

    loader.Kernel.__init__ = note_and_load
    for call in (*calls(FLOAT32, "NCHW"), *calls(FLOAT16, "NHWC"), *rarer_calls()):
        call.converted(cupy.asarray).run()
    cupy.cuda.Device().synchronize()
    kernels = {
        (source, name) for source in source_names() for name in find_kernels(read_source(source))
    }
    assert loaded == kernels, f"not reached: {sorted(kernels - loaded)}"
    print(f"Ran all {len(kernels)} kernels")


if __name__ == "__main__":
    main()
