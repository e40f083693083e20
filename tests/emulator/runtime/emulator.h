// What the parts of the stand-in HIP runtime share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "../include/launch.h"

namespace emulator {

enum Status {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  INVALID_DEVICE = 101,
  NOT_FOUND = 500,
  NOT_READY = 600,
  LAUNCH_FAILURE = 719,
  NOT_SUPPORTED = 801,
};

enum Order { FORWARD, REVERSED, SHUFFLED };

// `Settings` and `Counters` are mirrored in control.py.
struct Settings {
  int warp_size, order, detects_races, counts_sectors, runs_kernels, defers;
};

struct Counters {
  int64_t launches, syncs, stream_waits, uploads, sorts, matmuls, cooperations;
  int64_t bytes_in_use, peak_bytes, last_device, last_stream;
  int64_t sectors[2], distinct_bytes[2];  // read, and written
};

// Every entry point holds this, so the emulated devices do one thing at a time.
extern std::recursive_mutex big_lock;
#define HOLD_LOCK std::lock_guard<std::recursive_mutex> held(emulator::big_lock)

constexpr int DEVICES = 2;
extern thread_local int current_device;

// Keeps a message for hipGetErrorString, and returns `status`.
[[gnu::format(printf, 2, 3)]] Status fail(Status status, const char* format, ...);

template <class T> Status answer(T* where, T value) {
  *where = value;
  return SUCCESS;
}

// memory.cpp
struct Allocation {
  uintptr_t start;
  size_t size;
  int device;
};
const Allocation* allocation_at(uintptr_t address);

// streams.cpp
struct Stream;
using Work = std::function<Status()>;
using Graph = std::vector<Work>;
// Does `work`, queues it, or adds it to the graph that the stream is capturing.
Status issue(Stream* stream, Work work);
Status finish_stream(Stream* stream);
Status finish_device(int device);
bool is_capturing(Stream* stream);
Status refuse_in_capture(const char* what);

// scheduler.cpp
struct Launch {
  const Kernel* kernel;
  void** arguments;
  Dim3 grid, block;
  char* shared;
  size_t shared_bytes;
  uintptr_t image_start, image_end;  // the module's code and constants
};
Status run(const Launch& launch);
bool is_on_fiber_stack(uintptr_t address);
// Abandons the launch in progress, which then fails with this message.
[[noreturn, gnu::format(printf, 1, 2)]] void fault(const char* format, ...);

// Where the running thread stands among its block's barriers.
struct Moment {
  int thread;
  uint32_t block_phase, warp_phase;
};
extern Moment now;

// sanitizer.cpp
enum Kind { READ, WRITE, ATOMIC };
void start_checking(const Launch& launch);

// sectors.cpp
void forget_sectors(bool of_launch);
void count_sectors(uintptr_t address, size_t size, Kind kind, const void* place);

}  // namespace emulator

extern "C" emulator::Settings emulator_settings;
extern "C" emulator::Counters emulator_counters;
