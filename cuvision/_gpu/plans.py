"""Plans: all that a call does on a GPU, worked out once for a geometry and then repeated.

An op runs once on placeholders. Its checks pass or raise, and its allocations, launches and CuPy
calls are recorded here as steps. A call then only runs the steps, on its own pointers and values.
The steps work on a list of *slots*: first the arguments' pointers, and then everything else.
"""

import ctypes
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import cupy

from cuvision._core.dispatch.placeholders import ALIGNMENT, Buffer, Placeholder, Variable
from cuvision._core.dispatch.result_allocator import allocate_result
from cuvision._core.dispatch.results import unpacked
from cuvision._core.dispatch.strides import Axes, c_strides
from cuvision._core.dtypes import DType

Slots: TypeAlias = list[Any]
Step: TypeAlias = Callable[[Slots], None]
# A derived variable: (its slot, its sources' bit mask, its function, a reader of the arguments).
_Derivation: TypeAlias = tuple[int, int, Callable[..., Any], Callable[[Slots], Sequence[Any]]]


class Plan:
    """The steps of one op for one geometry. Threads and streams share it."""

    def __init__(self, planner: "Planner", steps: list[Step], finish: Callable[..., Any]) -> None:
        self.length = len(steps)
        self._steps, self._finish, self._device = steps, finish, planner.device.id
        self._value_slots, self._derivations = planner.value_slots, planner.derivations
        self._latest = [planner.slots[slot] for slot in self._value_slots], planner.slots

    def run(self, pointers: list[Any], values: list[Any]) -> Any:
        if cupy.cuda.runtime.getDevice() != self._device:
            with cupy.cuda.Device(self._device):
                return self.run(pointers, values)
        latest_values, slots = self._latest
        if values != latest_values:
            slots = self._with_values(slots, values)
            self._latest = values, slots
        slots = slots.copy()
        slots[: len(pointers)] = pointers
        for step in self._steps:
            step(slots)
        return self._finish(slots)

    def _with_values(self, latest: Slots, values: list[Any]) -> Slots:
        """A copy of the `latest` slots with new `values`. Only what they change is recomputed."""
        slots, changed = latest.copy(), 0
        for number, slot in enumerate(self._value_slots):
            if slots[slot] != values[number]:
                slots[slot] = values[number]
                changed |= 1 << number
        for slot, sources, function, read_arguments in self._derivations:
            if sources & changed:
                slots[slot] = function(*read_arguments(slots))
        return slots


class Planner:
    """Records the steps of a call on `device`. `pointers` is the number of GPU array arguments."""

    def __init__(self, device: Any, pointers: int) -> None:
        self.device = device
        self.slots: Slots = [None] * pointers
        self.value_slots: list[int] = []
        self.derivations: list[_Derivation] = []
        self._steps: list[tuple[Step, list[int]]] = []  # each with the slots that it uses
        self._calls: set[int] = set()  # the steps in which CuPy may allocate
        self._sizes: dict[int, int] = {}  # of each allocation, by its slot
        self._temporaries: set[int] = set()  # slots to empty after their last use

    def value(self, example: Any) -> Variable:
        """A variable for the next of the host values that each call supplies."""
        variable = Variable(self, self._new_slot(example), 1 << len(self.value_slots), example)
        self.value_slots.append(variable.slot)
        return variable

    def empty(self, shape: Axes, dtype: DType) -> Placeholder:
        array = self._dense(self._new_temporary(), shape, dtype)
        self._sizes[array.buffer.slot] = array.size * array.itemsize
        return array

    def adopt(self, array: Variable, shape: Axes, dtype: DType) -> Placeholder:
        """A placeholder for the C-contiguous array that a `call` step returns."""
        return self._dense(self.call(operator.attrgetter("data"), array).slot, shape, dtype)

    def derive(self, function: Callable[..., Any], *arguments: Any) -> Variable:
        """A variable for ``function(*arguments)``, where each argument is a variable or a constant.

        It is computed before the plan's steps, unless it depends on the result of a step.
        """
        sources: list[Any] = [arg.sources for arg in arguments if type(arg) is Variable]
        if None in sources:
            return self.call(function, *arguments)
        read_arguments = _reader_of(list(map(self._slot_of, arguments)))
        example = function(*read_arguments(self.slots))
        slot, all_sources = self._new_slot(example), functools.reduce(operator.or_, sources)
        self.derivations.append((slot, all_sources, function, read_arguments))
        return Variable(self, slot, all_sources, example)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Variable:
        """A step in which `function` gets a CuPy array for each placeholder."""
        used, result = list(map(self._slot_of, arguments)), self._new_temporary()
        read_arguments, new_view = _reader_of(used), cupy.ndarray
        views = [
            (index, arg.shape, arg.dtype, arg.offset if arg.size else 0, arg.strides)
            for index, arg in enumerate(arguments)
            if type(arg) is Placeholder
        ]

        def step(slots: Slots) -> None:
            args = list(read_arguments(slots))
            for index, shape, dtype, offset, strides in views:
                args[index] = new_view(shape, dtype, args[index] + offset, strides)
            slots[result] = function(*args)

        self._calls.add(len(self._steps))
        self._steps.append((step, [*used, result]))
        return Variable(self, result)

    def on_addresses(self, function: Callable[..., Any], *arrays: Placeholder) -> Variable:
        """A step in which `function` gets the address of each array."""
        pointers = [(array.buffer.slot, array.offset) for array in arrays]
        result = self._new_slot(None)

        def step(slots: Slots) -> None:
            slots[result] = function(*[slots[slot].ptr + offset for slot, offset in pointers])

        self._calls.add(len(self._steps))
        self._steps.append((step, [slot for slot, _ in pointers]))
        return Variable(self, result)

    def read_count(self, count: Placeholder) -> Variable:
        """An int32 or int64 on the GPU, as a Python integer. This costs a sync."""
        kind = ctypes.c_int64 if count.itemsize == 8 else ctypes.c_int32
        return self._on_pointer(_read_count, count, kind)

    def first_of(self, array: Placeholder, length: Variable) -> Variable:
        """``array[:length]`` for a contiguous array."""
        dtype, row = array.dtype, array.shape[1:]
        return self._on_pointer(lambda at, n: cupy.ndarray((n, *row), dtype, at), array, length)

    def clear(self, array: Placeholder) -> None:
        """Zero a contiguous array."""
        if array.size:
            self._on_pointer(
                cupy.cuda.MemoryPointer.memset_async, array, 0, array.size * array.itemsize
            )

    def launch(
        self, kernel: Any, grid: Axes, block: Axes, arguments: list[Any], also_reads: Iterable[Any]
    ) -> None:
        """`also_reads` are arrays that the kernel reaches through addresses stored in a record."""
        used = list(map(self._slot_of, arguments))
        read_arguments = _reader_of(used)
        offsets = [
            (index, arg.offset)
            for index, arg in enumerate(arguments)
            if type(arg) is Placeholder and arg.offset and arg.size
        ]

        def step(slots: Slots) -> None:
            kernel(grid, block, read_arguments(slots))

        def step_with_offsets(slots: Slots) -> None:
            args = list(read_arguments(slots))
            for index, offset in offsets:
                args[index] = args[index] + offset
            kernel(grid, block, args)

        used = [*used, *map(self._slot_of, also_reads)]
        self._steps.append((step_with_offsets if offsets else step, used))

    def finish(self, result: Any) -> Plan:
        fields, rebuild = unpacked(result)
        allocators: dict[int, Step] = {}
        field_slots = [self._slot_of_field(field, allocators) for field in fields]
        self._temporaries -= {*field_slots}
        for slot, size in self._sizes.items():
            allocators.setdefault(slot, _workspace_allocator(slot, size))
        read_fields = _reader_of(field_slots)
        return Plan(self, self._schedule(allocators), lambda slots: rebuild(*read_fields(slots)))

    def _on_pointer(
        self, function: Callable[..., Any], array: Placeholder, *others: Any
    ) -> Variable:
        """As `call`, with a bare pointer for the array, which is microseconds cheaper."""
        slot, offset, result = array.buffer.slot, array.offset, self._new_temporary()
        read_others = _reader_of(used := list(map(self._slot_of, others)))

        def step(slots: Slots) -> None:
            slots[result] = function(slots[slot] + offset, *read_others(slots))

        self._steps.append((step, [slot, *used, result]))
        return Variable(self, result)

    def _slot_of_field(self, field: Any, allocators: dict[int, Step]) -> int:
        """The slot that will hold a field of the result, as a CuPy array.

        A field that fills its whole buffer is allocated directly as that array, with no view.
        """
        if type(field) is not Placeholder:
            return self._slot_of(field)
        slot, size = field.buffer.slot, field.size * field.itemsize
        if self._sizes.get(slot) != size or slot in allocators or not field.flags.c_contiguous:
            return self.call(lambda view: view, field).slot
        array_slot = self._new_slot(None)
        allocators[slot] = _result_allocator(slot, array_slot, field.shape, field.dtype)
        self._temporaries.remove(slot)
        return array_slot

    def _schedule(self, allocators: dict[int, Step]) -> list[Step]:
        """The steps, with memory allocated just before its first use and freed after its last."""
        last_uses = {slot: at for at, (_, used) in enumerate(self._steps) for slot in used}
        steps: list[Step] = []
        finished: set[int] = set()
        for at, (step, used) in enumerate(self._steps):
            needed = [allocators.pop(slot) for slot in used if slot in allocators]
            if finished and (needed or at in self._calls):  # free only ahead of an allocation
                steps.append(_releaser(finished))
                finished = set()
            steps += [*needed, step]
            finished |= {slot for slot in used if last_uses[slot] == at} & self._temporaries
        # No step uses the remaining buffers. Allocate the results (empty ones), but no workspace.
        return steps + [step for slot, step in allocators.items() if slot not in self._temporaries]

    def _dense(self, slot: int, shape: Axes, dtype: DType) -> Placeholder:
        buffer = Buffer(self, slot, self.device)
        return Placeholder(buffer, shape, dtype, c_strides(shape, dtype.itemsize))

    def _slot_of(self, value: Any) -> int:
        if type(value) is Placeholder:
            return value.buffer.slot
        return value.slot if type(value) is Variable else self._new_slot(value)

    def _new_slot(self, value: Any) -> int:
        self.slots.append(value)
        return len(self.slots) - 1

    def _new_temporary(self) -> int:
        slot = self._new_slot(None)
        self._temporaries.add(slot)
        return slot


def _reader_of(indices: list[int]) -> Callable[[Slots], Sequence[Any]]:
    if len(indices) > 1:
        return operator.itemgetter(*indices)
    # With a single index, itemgetter would return the bare item and not a sequence.
    return operator.itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


def _read_count(pointer: Any, kind: type[ctypes.c_int32 | ctypes.c_int64]) -> int:
    count = kind()
    pointer.copy_to_host_async(ctypes.addressof(count), ctypes.sizeof(count))
    cupy.cuda.get_current_stream().synchronize()
    return count.value


def _workspace_allocator(slot: int, size: int) -> Step:
    def allocate(slots: Slots) -> None:
        slots[slot] = cupy.cuda.alloc(size)  # three times as fast as making an array

    return allocate


def _result_allocator(slot: int, array_slot: int, shape: Axes, dtype: DType) -> Step:
    def allocate(slots: Slots) -> None:
        array = allocate_result(shape, dtype)
        if array is None or array.data.ptr % ALIGNMENT:
            array = cupy.ndarray(shape, dtype)
        slots[array_slot], slots[slot] = array, array.data

    return allocate


def _releaser(finished: set[int]) -> Step:
    def release(slots: Slots) -> None:
        for slot in finished:
            slots[slot] = None

    return release
