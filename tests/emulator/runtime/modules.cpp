// Modules, which are shared libraries, and launches, which refuse what hardware refuses.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <list>
#include <string>
#include <vector>

#include "emulator.h"

namespace emulator {
namespace {

constexpr size_t MOST_SHARED_BYTES = 48 * 1024, MOST_PARAMETER_BYTES = 4096;

struct Module;
struct Function {
  const Kernel* kernel;  // first, for compiler.py
  const Module* module;
};

struct Module {
  void* library;
  int device;
  size_t shared_bytes;
  uintptr_t start, end;
  std::list<Function> functions;
};

int measure_segments(dl_phdr_info* info, size_t, void* data) {
  Module& module = *static_cast<Module*>(data);
  if (info->dlpi_addr != module.start) return 0;
  for (int number = 0; number < info->dlpi_phnum; ++number) {
    const auto& segment = info->dlpi_phdr[number];
    if (segment.p_type == PT_TLS) module.shared_bytes = segment.p_memsz;
    if (segment.p_type == PT_LOAD) module.end = std::max(module.end, module.start + segment.p_vaddr + segment.p_memsz);
  }
  return 1;
}

struct TlsIndex {
  size_t module, offset;
};
extern "C" void* __tls_get_addr(TlsIndex*);

char* shared_memory_of(const Module& module) {
  TlsIndex index{};
  dlinfo(module.library, RTLD_DI_TLS_MODID, &index.module);
  return index.module ? static_cast<char*>(__tls_get_addr(&index)) : nullptr;
}

Status check_limits(const Function& function, Dim3 grid, Dim3 block, size_t dynamic_shared_bytes) {
  const Kernel& kernel = *function.kernel;
  const size_t threads = size_t(block.x) * block.y * block.z;
  size_t parameter_bytes = 0;
  for (int number = 0; number < kernel.parameter_count; ++number) parameter_bytes += kernel.sizes[number];
  const char* problem = nullptr;
  if (threads > size_t(kernel.most_threads) || block.z > 64) problem = "the block exceeds its launch bounds";
  if (grid.y > 65535 || grid.z > 65535) problem = "the grid's y or z exceeds 65,535";
  if (grid.x >> 31 || size_t(grid.x) * block.x >> 32) problem = "the grid's x is too large";
  if (function.module->shared_bytes > MOST_SHARED_BYTES) problem = "static shared memory exceeds 48 KB";
  if (dynamic_shared_bytes) problem = "dynamic shared memory is not implemented";
  if (parameter_bytes > MOST_PARAMETER_BYTES) problem = "the parameters exceed 4 KB";
  if (function.module->device != current_device) problem = "the module belongs to another device";
  return problem ? fail(INVALID_VALUE, "%s: %s", kernel.name, problem) : SUCCESS;
}

}  // namespace

extern "C" {

int hipGetStreamDeviceId(Stream* stream);

// The "code object" that compiler.py passes is a path.
Status hipModuleLoadData(Module** loaded, const char* path) {
  HOLD_LOCK;
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return fail(INVALID_VALUE, "%s", dlerror());
  link_map* map;
  dlinfo(library, RTLD_DI_LINKMAP, &map);
  *loaded = new Module{library, current_device, 0, map->l_addr, 0, {}};
  dl_iterate_phdr(measure_segments, *loaded);
  return SUCCESS;
}

Status hipModuleUnload(Module* module) {
  HOLD_LOCK;
  const Status status = finish_device(module->device);
  return delete module, status;
}

Status hipModuleGetFunction(Function** function, Module* module, const char* name) {
  HOLD_LOCK;
  const void* kernel = dlsym(module->library, (std::string("emulator_kernel_") + name).c_str());
  if (!kernel) return fail(NOT_FOUND, "no extern \"C\" kernel is named %s", name);
  *function = &module->functions.emplace_back(Function{static_cast<const Kernel*>(kernel), module});
  return SUCCESS;
}

Status hipModuleLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                             unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream* stream,
                             void** arguments, void**) {
  HOLD_LOCK;
  const Dim3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
  if (Status status = check_limits(*function, grid, block, shared_bytes)) return status;
  if (hipGetStreamDeviceId(stream) != current_device)
    return fail(INVALID_VALUE, "%s: the stream belongs to another device", function->kernel->name);
  ++emulator_counters.launches;
  if (!emulator_settings.runs_kernels) return SUCCESS;
  std::vector<std::string> values;
  for (int number = 0; number < function->kernel->parameter_count; ++number)
    values.emplace_back(static_cast<char*>(arguments[number]), function->kernel->sizes[number]);
  return issue(stream, [=]() mutable {
    std::vector<void*> pointers;
    for (std::string& value : values) pointers.push_back(value.data());
    const Module& module = *function->module;
    return run({function->kernel, pointers.data(), grid, block, shared_memory_of(module), module.shared_bytes,
                module.start, module.end});
  });
}

}  // extern "C"
}  // namespace emulator
