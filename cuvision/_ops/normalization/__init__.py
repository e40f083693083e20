"""Normalisation: `batch_norm` and its gradients.

CPU
---
`batch_norm`
    In training, one pass takes each channel's sum and sum of squares in float64, after subtracting
    the channel's first value. float64 data takes a second pass, which subtracts the mean. One more
    pass applies the scale and the shift.
`batch_norm_backward`
    The gradient's sums are taken in the same pass as the statistics. Where a channel's planes fit
    the cache, a task takes both passes over them before it moves on.

GPU
---
`batch_norm`
    In training, the kernels sum each channel, find its centre (an approximate mean), sum again
    about the centre, compute each channel's coefficients, and apply them to four pixels per thread.
    Inference needs only the last two.

    Launches: 5 in training, and 2 in inference.
`batch_norm_backward`
    The same stages, with the gradient's sums taken in the second summing pass.

    Launches: as for the forward, and in inference 1 more for the weight's and the bias's gradients.

An array of a dtype that a kernel does not read takes one more launch to cast it.
"""
