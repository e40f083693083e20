"""The focal loss and the three IoU losses, with their gradients.

Each forward and each backward is one pass over its arrays. A backward works the loss's terms out
again, so nothing is saved between the two. ``raw_kernels/losses`` has the formulas.

A sum or a mean is taken in the same pass, with no array of losses. Fixed tiles of the elements, in
row-major order, each give a partial sum. So the result has the same bits for any strides, any
number of threads and any order of blocks.

CPU
---
`sigmoid_focal_loss`
    A tile of each array is copied to the stack, whatever its strides and dtype, and the losses are
    computed from there, 32 at a time. The workspace is one float64 for each 1,024 elements.
The IoU losses
    Eight pairs at a time, one in each lane. The workspace is one float64 for each 1,024 pairs.

GPU
---
`sigmoid_focal_loss`
    A thread takes four elements at a time, a block's width apart, and loads them all before it
    computes. 1 launch.
The IoU losses
    A thread takes one pair at a time. 1 launch.

A sum of more than one block takes 1 more launch, and a workspace of at most 4,096 partial sums.
"""
