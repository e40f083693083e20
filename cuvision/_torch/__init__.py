"""The ops inside torch: `calls` takes a call apart, `execute` runs it, `autograd` records it.

`custom_ops` registers each in ``torch.ops.cuvision``. All have one schema: the tensors, the
integers, the floats, and a string that says which argument each belongs to. So sizes can stay
symbolic under `torch.compile`, and no op needs a schema of its own.
"""
