"""The ops with torch's autograd, `torch.compile`, `torch.autocast` and `torch.func`.

It has every op that gives arrays, and the layers are in `cuvision.torch.nn`. Each takes the
arguments of the `cuvision` function of its name, but for `out`. It takes only tensors, and gives
only tensors. Asking for a gradient that an op does not have raises.

Examples
--------
>>> import torch, cuvision.torch
>>> image = torch.zeros(1, 1, 2, 3, requires_grad=True)
>>> cuvision.torch.roi_align(image, torch.tensor([[0, 0, 0, 2, 2]]), 1, aligned=True).backward()
>>> image.grad[0, 0]
tensor([[0.2500, 0.2500, 0.0000],
        [0.2500, 0.2500, 0.0000]])
"""

from typing import TYPE_CHECKING

try:
    import torch  # noqa: F401
except ImportError as error:
    raise ImportError(
        "cuvision.torch needs torch; install cuvision with its torch extra"
    ) from error

import cuvision
from cuvision._core.dispatch.adapters import adapted_ops
from cuvision._core.gather import FRAMEWORK_GATHERS
from cuvision._torch.autograd import call
from cuvision._torch.custom_ops import register_custom_ops
from cuvision._torch.gather import gather_if_recorded
from cuvision.torch import nn

register_custom_ops()
FRAMEWORK_GATHERS.append(gather_if_recorded)

if TYPE_CHECKING:  # an editor cannot see functions that are made at import
    from cuvision import *  # type: ignore[no-redef]  # noqa: F403
else:
    _functions = adapted_ops(cuvision.__all__, call, __name__, needs_fixed_shape=False)
    globals().update(_functions)
    __all__ = [*_functions, "nn"]
