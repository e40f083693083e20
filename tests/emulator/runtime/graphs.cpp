// Graph capture, as CUDA has it: launches and memsets are kept, with their arguments, to run later.
#include <utility>
#include <vector>

#include "emulator.h"

namespace emulator {
namespace {

using Graph = std::vector<std::function<Status()>>;
thread_local Graph* capturing;

}  // namespace

bool is_captured(std::function<Status()> work) {
  if (capturing) capturing->push_back(std::move(work));
  return capturing;
}

Status refuse_in_capture(const char* what) {
  return capturing ? fail(NOT_SUPPORTED, "%s is not permitted while a graph is captured", what) : SUCCESS;
}

extern "C" {

void emulator_begin_capture() { capturing = new Graph; }
Graph* emulator_end_capture() { return std::exchange(capturing, nullptr); }

Status emulator_launch_graph(const Graph* graph) {
  HOLD_LOCK;
  for (const auto& work : *graph)
    if (Status status = work()) return status;
  return SUCCESS;
}

}  // extern "C"
}  // namespace emulator
