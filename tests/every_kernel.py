"""Call every op on the GPU, in both layouts, for compute-sanitizer to watch."""

import cupy

from cuvision._core.dtypes import FLOAT16, FLOAT32
from cuvision._diagnostics.samples import samples

if __name__ == "__main__":
    cupy.cuda.set_allocator(None)  # an overrun would otherwise stay within the pool's memory
    for dtype, layout in [(FLOAT32, "NCHW"), (FLOAT16, "NHWC")]:
        calls = [call for own in samples(dtype, layout).values() for call in own]
        for call in calls:
            call.converted(cupy.asarray).run()
        cupy.cuda.Device().synchronize()
        print(f"{len(calls)} calls in {dtype} {layout}", flush=True)
