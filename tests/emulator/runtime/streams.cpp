// Streams and events. Work is done as it is issued, unless `defers` is set.
//
// Deferred work waits in its stream's queue until the host waits for it, or for work that is ordered
// after it. Where nothing orders two streams, the work that was issued last goes first. So a missing
// wait always loses its race.
#include <algorithm>
#include <chrono>
#include <deque>
#include <set>
#include <utility>
#include <vector>

#include "emulator.h"

namespace emulator {
namespace {

// All of a stream's work up to the piece with this serial number.
struct Mark {
  Stream* stream;
  uint64_t serial;
};

struct Piece {
  uint64_t serial;
  std::vector<Mark> awaits;
  Work work;
};

struct Event {
  Mark mark{};
  bool is_captured = false;
  std::chrono::steady_clock::time_point time;
};

}  // namespace

struct Stream {
  int device;
  bool is_blocking;  // whether it takes turns with its device's default stream
  std::deque<Piece> queue;
  Graph* capture = nullptr;
};

namespace {

uint64_t last_serial;
int captures;
// These outlive exit(), as streams do: events may still name them.
std::set<Stream*>& busy = *new std::set<Stream*>;
Stream* const default_streams = new Stream[DEVICES]{{0, true}, {1, true}};

// Handles up to 2 name the current device's default stream.
Stream* resolved(Stream* handle) { return uintptr_t(handle) <= 2 ? default_streams + current_device : handle; }
bool is_default(const Stream* stream) { return stream == default_streams + stream->device; }

Mark end_of(Stream* stream) { return {stream, stream->queue.empty() ? 0 : stream->queue.back().serial}; }
bool is_pending(Mark mark) {
  return mark.stream && !mark.stream->queue.empty() && mark.stream->queue.front().serial <= mark.serial;
}

Status complete(std::vector<Mark> marks) {
  std::sort(marks.begin(), marks.end(), [](Mark first, Mark second) { return first.serial > second.serial; });
  for (const Mark mark : marks)
    while (is_pending(mark)) {
      auto& queue = mark.stream->queue;
      if (Status status = complete(queue.front().awaits)) return status;
      const Work work = std::move(queue.front().work);
      queue.pop_front();
      if (queue.empty()) busy.erase(mark.stream);
      const int callers_device = std::exchange(current_device, mark.stream->device);
      const Status status = work();
      current_device = callers_device;
      if (status) return status;
    }
  return SUCCESS;
}

void enqueue(Stream* stream, Work work, std::vector<Mark> awaits = {}) {
  for (Stream* other : busy) {
    const bool take_turns = other->is_blocking && stream->is_blocking && is_default(other) != is_default(stream);
    if (take_turns && other->device == stream->device) awaits.push_back(end_of(other));
  }
  stream->queue.push_back({++last_serial, std::move(awaits), std::move(work)});
  busy.insert(stream);
}

Status nothing() { return SUCCESS; }

Status count_sync(bool is_in_capture) {
  ++emulator_counters.syncs;
  return is_in_capture ? refuse_in_capture("a sync") : SUCCESS;
}

}  // namespace

Status issue(Stream* handle, Work work) {
  Stream* stream = resolved(handle);
  emulator_counters.last_device = current_device, emulator_counters.last_stream = int64_t(handle);
  if (stream->capture) return stream->capture->push_back(std::move(work)), SUCCESS;
  if (!emulator_settings.defers) return work();
  return enqueue(stream, std::move(work)), SUCCESS;
}

Status finish_stream(Stream* handle) {
  if (emulator_settings.defers) enqueue(resolved(handle), nothing);  // which takes its turn, as work would
  return complete({end_of(resolved(handle))});
}

Status finish_device(int device) {
  std::vector<Mark> ends;
  for (Stream* stream : busy)
    if (stream->device == device) ends.push_back(end_of(stream));
  return complete(ends);
}

bool is_capturing(Stream* handle) { return resolved(handle)->capture; }
Status refuse_in_capture(const char* what) {
  return fail(NOT_SUPPORTED, "%s is not permitted while a graph is captured", what);
}

extern "C" {

Status hipStreamCreateWithFlags(Stream** stream, unsigned flags) {
  constexpr unsigned NON_BLOCKING = 1;
  return answer(stream, new Stream{current_device, !(flags & NON_BLOCKING)});
}
Status hipStreamCreate(Stream** stream) { return hipStreamCreateWithFlags(stream, 0); }
Status hipStreamCreateWithPriority(Stream** stream, unsigned flags, int) {
  return hipStreamCreateWithFlags(stream, flags);
}
Status hipStreamDestroy(Stream*) { return SUCCESS; }
int hipGetStreamDeviceId(Stream* stream) { return resolved(stream)->device; }
Status hipStreamIsCapturing(Stream* stream, int* status) { return answer(status, int(is_capturing(stream))); }

Status hipStreamQuery(Stream* stream) {
  HOLD_LOCK;
  return is_pending(end_of(resolved(stream))) ? NOT_READY : SUCCESS;
}

Status hipStreamSynchronize(Stream* stream) {
  HOLD_LOCK;
  if (Status status = count_sync(is_capturing(stream))) return status;
  return finish_stream(stream);
}

Status hipDeviceSynchronize() {
  HOLD_LOCK;
  if (Status status = count_sync(captures)) return status;
  return finish_device(current_device);
}

Status hipStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  HOLD_LOCK;
  ++emulator_counters.stream_waits;
  if (is_capturing(stream) || event->is_captured) return refuse_in_capture("a wait for another stream");
  if (emulator_settings.defers) enqueue(resolved(stream), nothing, {event->mark});
  return SUCCESS;
}

Status hipEventCreate(Event** event) { return answer(event, new Event); }
Status hipEventCreateWithFlags(Event** event, unsigned) { return hipEventCreate(event); }
Status hipEventDestroy(Event* event) { return delete event, SUCCESS; }

Status hipEventRecord(Event* event, Stream* stream) {
  HOLD_LOCK;
  if (emulator_settings.defers && !is_capturing(stream)) enqueue(resolved(stream), nothing);
  return answer(event, Event{end_of(resolved(stream)), is_capturing(stream), std::chrono::steady_clock::now()});
}

Status hipEventQuery(Event* event) {
  HOLD_LOCK;
  return is_pending(event->mark) ? NOT_READY : SUCCESS;
}

Status hipEventSynchronize(Event* event) {
  HOLD_LOCK;
  if (Status status = count_sync(event->is_captured)) return status;
  return complete({event->mark});
}

Status hipEventElapsedTime(float* milliseconds, Event* start, Event* stop) {
  return answer(milliseconds, std::chrono::duration<float, std::milli>(stop->time - start->time).count());
}

// Graph capture, as CUDA has it: a stream's work is kept, with its arguments, to run later.
void emulator_begin_capture(Stream* stream) {
  HOLD_LOCK;
  resolved(stream)->capture = new Graph, ++captures;
}

Graph* emulator_end_capture(Stream* stream) {
  HOLD_LOCK;
  return --captures, std::exchange(resolved(stream)->capture, nullptr);
}

Status emulator_launch_graph(const Graph* graph, Stream* stream) {
  HOLD_LOCK;
  for (const Work& work : *graph)
    if (Status status = issue(stream, work)) return status;
  return SUCCESS;
}

// For what NumPy does in the place of CuPy's precompiled device code.
Status emulator_issue(Stream* stream, void (*run)(long), long ticket) {
  HOLD_LOCK;
  if (is_capturing(stream)) return refuse_in_capture("a library's call");
  return issue(stream, [=] { return run(ticket), SUCCESS; });
}

Status emulator_finish_all() {
  HOLD_LOCK;
  Status first_failure = SUCCESS;
  while (!busy.empty())
    if (Status status = finish_device((*busy.begin())->device); !first_failure) first_failure = status;
  return first_failure;
}

}  // extern "C"
}  // namespace emulator
