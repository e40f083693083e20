"""Non-maximum suppression: greedy or fast, by label, soft, multi-class over a batch, and merging.

Boxes are read and compared through the boxes family's `any_format`, so every op takes every format.

CPU
---
`nms`, `batched_nms`
    Radix-sort the scores, then let each kept box suppress others, 16 at a time. Under the fast rule
    the dropped boxes do so too. Among up to 1,024 boxes, or 256 rotated ones, a box is compared
    with all that rank below it. Among more, it searches an R-tree that is packed by size and along
    a Hilbert curve, with bounds that follow from the threshold. Many boxes with labels are sorted
    into classes, which the threads share. The workspace is the ranking and the tree, both linear
    in the number of boxes.
`merge_boxes`
    NMS records which box dropped each one, and one pass folds the boxes into their groups.
`soft_nms`
    The same R-tree doubles as a tournament tree of the scores. A pick decays the scores in the
    leaves that it overlaps, and only the ancestors of those leaves are recomputed. Each class has
    its own tree. The workspace is linear in the number of boxes.
`multiclass_nms`
    The images are divided among the threads. An image's scores are scanned in memory order into a
    buffer, and the cutoff score is raised each time the buffer fills. The best 1,024 or more
    candidates are sorted, and each is tested against the kept boxes. If the candidates run out, the
    image is started again with eight times as many. If the kept boxes grow too many, its candidates
    go to `batched_nms`'s search. Each task's workspace is linear in its candidates.

GPU
---
An input whose dtype the kernel does not read takes one more launch to cast it, and so do labels
that are not contiguous int64.

`nms`, `batched_nms`
    Rank the scores by counting, or with CuPy's sort above 8,192 boxes. Then take 4,096 candidates
    at a time: the whole GPU compares them with each other and with the boxes kept so far, and one
    block decides which are kept, by repeating warp votes until none changes. 1 launch to rank (or
    1 and the sort), then 2 per 4,096 boxes. The workspace is a 2 MB bit matrix and the ranking.
`merge_boxes`
    After NMS, a thread finds each box's group among the kept boxes, and 32 threads then merge each
    group in a fixed order. 2 more launches, and CuPy's to fetch the scores.
`soft_nms`
    One block does all the work, with one barrier for each pick. Each thread keeps a shrinking list
    of its boxes that are still above the score threshold. 1 launch. The workspace is a decoded
    shape, a score and an index for each box.
`multiclass_nms`
    The whole GPU compacts the candidates into a list of unique keys for each image. Then one block
    for each image radix-selects the next chunk of up to 2,048, sorts it in shared memory, and
    decides 256 candidates at a time, until the image has all its detections. If that takes many
    chunks, the block purges its list of candidates that can no longer be kept. After each 2,048
    detections it stops, and the whole GPU marks the candidates that those suppress. After a memset,
    1 launch per 65,535 images to compact, 1 to select, and 2 for each further 2,048 detections.
    The workspace is 8 bytes a score, or 8 bytes a box without `multi_label`, and 4 more under the
    fast rule. float64 scores take 8 more, and halve the chunk.
"""
