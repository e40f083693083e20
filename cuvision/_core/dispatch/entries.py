"""One description of each op, from which adapters, `check` and `warmup` are built.

An op's file fills in its entry with three decorators: `operation` or `backward_of` on the public
function, then `shape_function` and `samples_of`. Nothing in an entry is particular to a framework.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

from cuvision._core.dispatch.samples import Arguments, SampleData

Function = TypeVar("Function", bound=Callable[..., Any])
SampleFunction: TypeAlias = Callable[[SampleData], Iterator[Arguments]]

# How a single call can handle extra leading axes on its arrays, such as those of `vmap`:
#   "batch"           they merge into the first axis of every array that is not `unbatched`
#   "batch_and_size"  likewise, and the `size` argument starts with the batch size
#   "new_batch"       they merge into one new first axis of those arrays, which have no batch axis
#   "broadcast"       the op broadcasts leading axes itself
#   "loop"            a single call cannot, so the op is called once for each index
Batching: TypeAlias = Literal["batch", "batch_and_size", "new_batch", "broadcast", "loop"]


@dataclass(eq=False, slots=True)
class Entry:
    """What is known about one op. The fields refer to its parameters by name."""

    body: Callable[..., Any]  # the undecorated function
    arrays: tuple[str, ...]  # the parameters that take arrays, or lists of them
    # Floats and host arrays that may change between the calls that share a GPU plan.
    values: tuple[str, ...] = ()
    # For each parameter that can take several arrays, a test of whether a list holds separate
    # arrays, and not the rows of a single array.
    array_lists: Mapping[str, Callable[[Any], bool]] = field(default_factory=dict)
    differentiable: tuple[str, ...] = ()  # in the order of the backward's record
    shape_only: tuple[str, ...] = ()  # the arrays whose elements the backward does not read
    gives_indices: bool = False  # it returns only indices, so no gradient can flow through it
    may_call_blas: bool = False  # which a CUDA graph cannot capture
    takes_integers: bool = False  # it accepts uint8 and uint16 images
    gives_arrays: bool = True  # if not, the adapters leave it out
    has_fixed_shape: bool = True  # the shapes of its results do not depend on the data
    # From a call's arguments, by name, to the arrays that the call updates in place.
    updates: Callable[[dict[str, Any]], tuple[str, ...]] = lambda _: ()
    batching: Batching | Callable[[dict[str, Any]], Batching] = "loop"  # or from the arguments
    unbatched: tuple[str, ...] = ()  # the arrays that a whole batch shares, with no batch axis
    static_floats: tuple[str, ...] = ()  # arrays that adapters keep as options if given as a float

    name: str = field(init=False)
    parameters: tuple[str, ...] = field(init=False)
    public: Callable[..., Any] = field(init=False)  # the function that users call
    shape_function: Callable[..., tuple[Any, ...]] = field(init=False)
    samples: SampleFunction | None = field(init=False, default=None)
    forward: "Entry | None" = field(init=False, default=None)
    backward: "Entry | None" = field(init=False, default=None)
    # From a name for errors and a valid call's arguments: raises if that call has no backward.
    check_backward: Callable[[str, dict[str, Any]], None] = field(init=False)

    def __post_init__(self) -> None:
        code, self.name = self.body.__code__, self.body.__name__
        self.parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self.check_backward = lambda op, arguments: None
        assert set(self.parameters) >= {*self.arrays, *self.values}, self.name

    def is_array_list(self, name: str, value: Any) -> bool:
        """Whether an argument is a list of separate arrays."""
        is_list = name in self.array_lists and isinstance(value, list | tuple)
        return is_list and self.array_lists[name](value)

    def bind(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Every argument of a call by its name, with the defaults."""
        bound = inspect.signature(self.body).bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)

    def results(self, *args: Any, **kwargs: Any) -> Any:
        """The result of a call without `out`, with an `ArraySpec` in the place of each array.

        The arguments' arrays may be `ArraySpec`s too. Bad arguments raise as they do in the op.
        """
        return self.check(self.name, self.bind(*args, **kwargs))[0]

    def check(self, op: str, arguments: dict[str, Any]) -> tuple[Any, ...]:
        """Call the shape function, passing only the arguments that its signature accepts."""
        wanted = inspect.signature(self.shape_function).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values()):
            return self.shape_function(op, **arguments)
        return self.shape_function(
            op, **{name: arguments[name] for name in wanted & arguments.keys()}
        )


def by_rank(name: str, batched_rank: int) -> Callable[[dict[str, Any]], Batching]:
    """The `batching` of an op whose argument `name` is a batch, or one image with no batch axis."""
    choices: dict[int, Batching] = {batched_rank: "batch", batched_rank - 1: "new_batch"}
    return lambda arguments: choices.get(getattr(arguments[name], "ndim", 0), "loop")


class ArrayRecord:
    """The base of a dataclass that holds several arrays, and is passed in the place of one."""

    array_fields: ClassVar[tuple[str, ...]]

    def arrays(self) -> dict[str, Any]:
        """The arrays by field name, leaving out optional fields that are None."""
        first, *others = self.array_fields
        present = [first, *(name for name in others if getattr(self, name) is not None)]
        return {name: getattr(self, name) for name in present}

    def map_arrays(self: Any, convert: Callable[[Any], Any]) -> Any:
        return replace(self, **{name: convert(array) for name, array in self.arrays().items()})


ENTRIES: dict[str, Entry] = {}


def shape_function(*ops: Callable[..., Any]) -> Callable[[Function], Function]:
    """Register the function that checks these ops' arguments and describes their results.

    The function takes the op's name, for errors, and then any of the op's parameters, under the
    same names. It reads no data and runs no kernel. It returns a tuple: first the result, made of
    `ArraySpec`s, and then whatever else the op's body needs from the checks.
    """

    def register(function: Function) -> Function:
        for op in ops:
            ENTRIES[op.__name__].shape_function = function
        return function

    return register


def samples_of(*ops: Callable[..., Any]) -> Callable[[SampleFunction], SampleFunction]:
    """Register a generator of small calls that reach the same kernels as a real detector's calls.

    A backward's samples leave out `grad_output`. A backward with no samples uses its forward's.
    """

    def register(function: SampleFunction) -> SampleFunction:
        for op in ops:
            ENTRIES[op.__name__].samples = function
        return function

    return register
