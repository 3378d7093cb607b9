#include "record/cupti.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "record/driver.hpp"
#include "trace/modules.hpp"
#include "trace/stack.hpp"

namespace stepgraph::record {
namespace {

namespace fs = std::filesystem;

/// Paths to try, best first.
std::vector<fs::path> candidates() {
  if (const char* chosen = std::getenv("STEPGRAPH_CUPTI")) return {chosen};
  std::vector<fs::path> folders;
  std::vector<int> majors;
  for (const trace::Module& module : trace::loaded_modules()) {
    const std::string_view name = trace::base_name(module.path);
    // Two copies in one process would fight over the driver.
    if (name.starts_with("libcupti.so")) return {module.path};
    constexpr std::string_view runtime = "libcudart.so.";
    if (!name.starts_with(runtime)) continue;
    std::from_chars(name.data() + runtime.size(), name.data() + name.size(), majors.emplace_back());
    const fs::path folder = fs::path{module.path}.parent_path();
    folders.insert(folders.end(), {folder, folder / "../../cuda_cupti/lib",  // Python wheels.
                                   folder / "../extras/CUPTI/lib64"});
  }
  // A runtime that is linked statically does not show its version, but it is at most the driver's.
  const int newest = driver_major_version();
  for (int major = newest > 0 ? newest : CUDA_VERSION / 1000; major >= 12; --major) {
    if (std::ranges::find(majors, major) == majors.end()) majors.push_back(major);
  }
  std::vector<fs::path> paths;
  for (const int major : majors) {
    const std::string name = "libcupti.so." + std::to_string(major);
    for (const fs::path& folder : folders) paths.push_back((folder / name).lexically_normal());
    paths.emplace_back(name);
    const std::string versioned = "/usr/local/cuda-" + std::to_string(major);
    for (const char* toolkit : std::initializer_list<const char*>{
             std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), versioned.c_str(),
             "/usr/local/cuda", STEPGRAPH_CUDA_ROOT}) {
      if (!toolkit) continue;
      for (const char* folder : {"lib64", "lib", "extras/CUPTI/lib64"}) {
        const fs::path path = fs::path{toolkit} / folder / name;
        if (std::ranges::find(paths, path) == paths.end()) paths.push_back(path);
      }
    }
  }
  return paths;
}

Cupti load() {
  std::string tried;
  for (const fs::path& path : candidates()) {
    void* library = dlopen(path.c_str(), RTLD_NOW);
    Cupti api;
    if (library && find_symbol(library, "cuptiSubscribe", api.subscribe) &&
        find_symbol(library, "cuptiUnsubscribe", api.unsubscribe) &&
        find_symbol(library, "cuptiEnableCallback", api.enable_callback) &&
        find_symbol(library, "cuptiGetCallbackName", api.callback_name) &&
        find_symbol(library, "cuptiGetResultString", api.result_string) &&
        find_symbol(library, "cuptiFinalize", api.finalize)) {
      return api;
    }
    tried += "\n  " + path.string() + (path.has_parent_path() ? "" : " on the loader's path");
  }
  Cupti missing;
  missing.failure = "CUPTI was not found; set STEPGRAPH_CUPTI to its path. Looked for:" + tried;
  return missing;
}

}  // namespace

const Cupti& cupti() {
  static const auto* const loaded = new Cupti{load()};  // Callbacks outlive static objects.
  return *loaded;
}

}  // namespace stepgraph::record
