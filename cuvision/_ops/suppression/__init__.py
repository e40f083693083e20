"""Non-maximum suppression: greedy, by label, soft, and multi-class over a batch of images.

Boxes are read and compared through the boxes family's `any_format`, so every op takes every format.

CPU
---
`nms`, `batched_nms`
    Radix-sort the scores, then let each kept box suppress others, 16 at a time. Among up to 1,024
    boxes, a kept box is compared with all that rank below it. Among more, it queries an R-tree
    that is packed along a Hilbert curve. Many boxes with labels are sorted into classes, which the
    threads share. The workspace is the ranking and the tree, both linear in the number of boxes.
`soft_nms`
    The same R-tree doubles as a tournament tree of the scores. A pick decays the scores in the
    leaves that it overlaps, and only the ancestors of those leaves are recomputed. The workspace
    is linear in the number of boxes.
`multiclass_nms`
    The images are divided among the threads. An image's scores are scanned in memory order into a
    buffer, and the cutoff score is raised each time the buffer fills. The best 1,024 or more
    candidates are sorted, and each is tested against the kept boxes. If the candidates run out, the
    image is started again with eight times as many. Each task's workspace is its candidate buffers
    and its kept boxes.

GPU
---
An input whose dtype the kernel does not read takes one more launch to cast it, and so do labels
that are not contiguous int64.

`nms`, `batched_nms`
    Rank the scores by counting, or with CuPy's sort above 8,192 boxes. Then take 4,096 candidates
    at a time: the whole GPU compares them with each other and with the boxes kept so far, and one
    block decides which are kept, by repeating warp votes until none changes. 1 launch to rank (or
    1 and the sort), then 2 per 4,096 boxes. The workspace is a 2 MB bit matrix and the ranking.
`soft_nms`
    One block does all the work, with one barrier for each pick. Each thread keeps a shrinking list
    of its boxes that are still above the score threshold. 1 launch. The workspace is a decoded
    shape, a score and an index for each box.
`multiclass_nms`
    The whole GPU compacts the candidates into a list of unique keys for each image. Then one block
    for each image radix-selects the next chunk of up to 2,048, sorts it in shared memory, and
    decides 256 candidates at a time, until the image has all its detections. If that takes many
    chunks, the block purges its list of candidates that can no longer be kept. After a memset,
    1 launch per 65,535 images to compact, and 1 to select. The workspace is 8 bytes a score, or
    8 bytes a box without `multi_label`. float64 scores double the workspace and halve the chunk.
"""
