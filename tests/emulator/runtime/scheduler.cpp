// Runs a launch: one block at a time, one fiber for each thread, switching only at barriers.
#include <sys/mman.h>
#include <xmmintrin.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "emulator.h"

extern "C" {
emulator::Dim3 threadIdx, blockIdx, blockDim, gridDim;
int warpSize;
// Saves the callee-saved registers and the stack in *from, and resumes `to`. swapcontext would
// make a system call each time.
void emulator_switch(void** from, void* to);
}
asm(R"(
  .pushsection .text
  .type emulator_switch, @function
emulator_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace emulator {

Moment now;

namespace {

constexpr size_t STACK_BYTES = 128 * 1024, MOST_THREADS = 1024;
constexpr unsigned FLUSH_DENORMALS = 0x8040;

enum State { NEW, READY, AT_BARRIER, AT_EXCHANGE, DONE };

struct Fiber {
  State state;
  void* stack_pointer;
  int stack;
  Dim3 index;
};

struct Warp {
  Exchange gathering, released;
  uint32_t phase;
  bool has_diverged;
};

char* const stacks = static_cast<char*>(mmap(nullptr, STACK_BYTES * MOST_THREADS, PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
std::vector<int> free_stacks;
std::vector<Fiber> fibers;
std::vector<Warp> warps;
const Launch* launch;
void* scheduler_stack;
int votes, released_votes, barrier_line;
bool has_faulted;

void yield(State state) {
  Fiber& fiber = fibers[now.thread];
  fiber.state = state;
  emulator_switch(&fiber.stack_pointer, scheduler_stack);
}

void fiber_main() {
  launch->kernel->run_thread(launch->arguments);
  yield(DONE);
}

void resume(int thread) {
  Fiber& fiber = fibers[thread];
  if (fiber.state == NEW) {
    fiber.stack = free_stacks.back();
    free_stacks.pop_back();
    // Six registers, then a return into fiber_main that leaves the stack aligned as a call would.
    void** top = reinterpret_cast<void**>(stacks + (fiber.stack + 1) * STACK_BYTES);
    top[-2] = reinterpret_cast<void*>(fiber_main);
    fiber.stack_pointer = top - 8;
  }
  threadIdx = fiber.index;
  now.thread = thread, now.warp_phase = warps[thread / warpSize].phase;
  emulator_switch(&scheduler_stack, fiber.stack_pointer);
  if (fiber.state == DONE) free_stacks.push_back(fiber.stack);
}

// Wakes the threads in a range that wait in `state`, and says whether there were any.
bool wake(State state, size_t first, size_t last) {
  bool any = false;
  for (size_t thread = first; thread < last; ++thread)
    if (fibers[thread].state == state) fibers[thread].state = READY, any = true;
  return any;
}

void run_block(const std::vector<uint32_t>& thread_order) {
  for (Fiber& fiber : fibers) fiber.state = NEW;
  if (launch->shared) memset(launch->shared, 0xff, launch->shared_bytes);
  for (bool is_running = true; is_running;) {
    ++now.block_phase;
    for (bool has_exchanged = true; has_exchanged;) {
      for (uint32_t thread : thread_order) {
        if (fibers[thread].state <= READY) resume(thread);
        if (has_faulted) return;
      }
      has_exchanged = false;
      for (size_t number = 0; number < warps.size(); ++number) {
        Warp& warp = warps[number];
        if (!warp.gathering.present) continue;
        const size_t first = number * warpSize, last = std::min(first + warpSize, fibers.size());
        warp.has_diverged = std::any_of(fibers.begin() + first, fibers.begin() + last,
                                        [](const Fiber& fiber) { return fiber.state == AT_BARRIER; });
        has_exchanged = wake(AT_EXCHANGE, first, last);
        warp.released = warp.gathering, ++warp.phase;
        memset(&warp.gathering, 0xff, sizeof warp.gathering);  // an absent lane's value is poison
        warp.gathering.present = 0;
      }
    }
    released_votes = votes, votes = 0, barrier_line = 0;
    is_running = wake(AT_BARRIER, 0, fibers.size());
  }
}

std::vector<uint32_t> visiting_order(size_t count, std::mt19937& random) {
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (emulator_settings.order == REVERSED) std::reverse(order.begin(), order.end());
  if (emulator_settings.order == SHUFFLED) std::shuffle(order.begin(), order.end(), random);
  return order;
}

size_t volume(Dim3 size) { return size_t(size.x) * size.y * size.z; }
Dim3 unflatten(size_t at, Dim3 size) {
  return {unsigned(at % size.x), unsigned(at / size.x % size.y), unsigned(at / size.x / size.y)};
}

}  // namespace

Status run(const Launch& request) {
  launch = &request, has_faulted = false, votes = 0, barrier_line = 0;
  gridDim = request.grid, blockDim = request.block, warpSize = emulator_settings.warp_size;
  fibers.resize(volume(blockDim));
  for (size_t thread = 0; thread < fibers.size(); ++thread) fibers[thread].index = unflatten(thread, blockDim);
  warps.assign((fibers.size() + warpSize - 1) / warpSize, Warp{});
  free_stacks.resize(fibers.size());
  std::iota(free_stacks.begin(), free_stacks.end(), 0);
  start_checking(request);

  std::mt19937 random(volume(gridDim));
  const std::vector<uint32_t> thread_order = visiting_order(fibers.size(), random);
  const unsigned float_mode = _mm_getcsr();
  _mm_setcsr(float_mode | FLUSH_DENORMALS);  // as CuPy has the real compilers do
  for (uint32_t block : visiting_order(volume(gridDim), random)) {
    blockIdx = unflatten(block, gridDim);
    forget_sectors(false);
    run_block(thread_order);
    if (has_faulted) break;
  }
  _mm_setcsr(float_mode);
  return has_faulted ? LAUNCH_FAILURE : SUCCESS;
}

bool is_on_fiber_stack(uintptr_t address) { return address - uintptr_t(stacks) < STACK_BYTES * MOST_THREADS; }

void fault(const char* format, ...) {
  char what[512];
  va_list values;
  va_start(values, format);
  vsnprintf(what, sizeof what, format, values);
  va_end(values);
  fail(LAUNCH_FAILURE, "%s, block (%u, %u, %u), thread %d: %s", launch->kernel->name, blockIdx.x, blockIdx.y,
       blockIdx.z, now.thread, what);
  has_faulted = true;
  yield(DONE);
  __builtin_unreachable();
}

extern "C" int emulator_barrier(int vote, int line) {
  if (barrier_line && barrier_line != line)
    fault("threads wait at different barriers, on lines %d and %d", barrier_line, line);
  barrier_line = line, ++emulator_counters.cooperations;
  votes += vote != 0;
  yield(AT_BARRIER);
  return released_votes;
}

extern "C" int emulator_lane() { return now.thread % warpSize; }

extern "C" const Exchange* emulator_exchange(unsigned long long value, bool is_for_all) {
  Warp& warp = warps[now.thread / warpSize];
  ++emulator_counters.cooperations;
  warp.gathering.present |= 1ull << emulator_lane();
  warp.gathering.value[emulator_lane()] = value;
  yield(AT_EXCHANGE);
  if (is_for_all && warp.has_diverged) fault("a vote or shuffle that part of the warp did not reach");
  return &warp.released;
}

}  // namespace emulator
