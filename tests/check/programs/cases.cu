// Small programs, each with a faulty and a clean form:  check-cases faulty|clean eager|graph
// CASE...
//
// A line that must get errors in the faulty form ends in `// expect:` and their rules. The GPU
// suite checks that nothing else does, and records the traces that the tests without a GPU read.
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <thread>

#include "loop.cuh"

__global__ void bump(float* row, float amount) { row[threadIdx.x] += amount; }
__global__ void set(float* row, float value) { row[threadIdx.x] = value; }
__global__ void add_row(float* sum, const float* row) { sum[threadIdx.x] += row[threadIdx.x]; }

constexpr auto any_way = cudaMemcpyDefault;

struct Settings {
  char enabled;
  float* row;
  short repeats;
  double scale;
};
__global__ void configured(Settings s) { s.row[threadIdx.x] += s.enabled * s.repeats * s.scale; }

void host_sync(const Loop& loop) {
  const auto wait = [&](int) { cudaStreamSynchronize(loop.stream); };
  loop.run(
      [&](int) {
        bump<<<1, width, 0, loop.stream>>>(loop.state, 1);
        if (loop.faulty) cudaStreamSynchronize(loop.stream);  // expect: host-sync
      },
      wait);
}

void allocation(const Loop& loop) {
  float* scratch = nullptr;
  loop.run([&](int step) {
    if (step == 0) cudaMalloc(&scratch, row_bytes);
    if (step > 0 && loop.faulty) cudaMalloc(&scratch, row_bytes);  // expect: allocation
    if (step > 0 && !loop.faulty) cudaMallocAsync(&scratch, row_bytes, loop.stream);
    bump<<<1, width, 0, loop.stream>>>(loop.faulty ? loop.state : scratch, 1);
    if (step > 0 && !loop.faulty) cudaFreeAsync(scratch, loop.stream);
  });
}

void legacy_stream(const Loop& loop) {
  cudaStream_t chosen = loop.faulty ? nullptr : loop.stream;
  loop.run([&](int) {
    cudaMemsetAsync(loop.state, 0, row_bytes, chosen);  // expect: legacy-stream
    bump<<<1, width, 0, loop.stream>>>(loop.state, 1);
  });
}

void unjoined_stream(const Loop& loop) {
  cudaStream_t branch = Loop::new_stream();
  cudaEvent_t event = Loop::new_event();
  loop.run([&](int) {
    bump<<<1, width, 0, loop.stream>>>(loop.state, 1);
    cudaEventRecord(event, loop.stream);
    cudaStreamWaitEvent(branch, event);
    if (loop.faulty) cudaEventRecord(event, branch);  // Too early to cover the launch.
    bump<<<1, width, 0, branch>>>(loop.state, 2);     // expect: unjoined-stream
    if (!loop.faulty) cudaEventRecord(event, branch);
    cudaStreamWaitEvent(loop.stream, event);
  });
}

void outside_dependency(const Loop& loop) {
  cudaStream_t loader = Loop::new_stream();
  cudaEvent_t loaded = Loop::new_event();
  float* batch = Loop::new_rows(1);
  const auto load = [&](int step) {
    set<<<1, width, 0, loader>>>(batch, step);
    cudaEventRecord(loaded, loader);
    if (!loop.faulty) cudaStreamWaitEvent(loop.stream, loaded);
  };
  loop.run(
      [&](int) {
        if (loop.faulty) cudaStreamWaitEvent(loop.stream, loaded);  // expect: outside-dependency
        add_row<<<1, width, 0, loop.stream>>>(loop.state, batch);
      },
      load);
}

void other_thread(const Loop& loop) {
  const auto allocate = [&] {
    auto mode = loop.faulty ? cudaStreamCaptureModeGlobal : cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    float* row = nullptr;
    cudaMalloc(&row, row_bytes);  // expect: other-thread
  };
  loop.run([&](int) {
    bump<<<1, width, 0, loop.stream>>>(loop.state, 1);
    std::thread{allocate}.join();
  });
}

void pageable_copy(const Loop& loop) {
  static float pageable[width];
  float* to = loop.faulty ? pageable : Loop::new_pinned_row();
  loop.run([&](int) {
    bump<<<1, width, 0, loop.stream>>>(loop.state, 1);
    cudaMemcpyAsync(to, loop.state, 4, any_way, loop.stream);  // expect: pageable-copy
  });
}

void host_buffer(const Loop& loop) {
  float* batch = Loop::new_pinned_row();
  cudaEvent_t done = Loop::new_event();
  const auto refill = [&](int step) {
    cudaEventRecord(done, loop.stream);
    if (!loop.faulty) cudaEventSynchronize(done);
    std::fill_n(batch, width, step);
  };
  loop.run(
      [&](int) {
        cudaMemcpyAsync(loop.state, batch, 8, any_way, loop.stream);  // expect: host-buffer
      },
      refill);
}

void host_buffer_filled_in_step(const Loop& loop) {
  float* batch = Loop::new_pinned_row();
  loop.run(
      [&](int step) {
        if (loop.faulty) batch[0] = step;
        cudaMemcpyAsync(loop.state, batch, 8, any_way, loop.stream);  // expect: host-buffer
      },
      [&](int step) {
        cudaStreamSynchronize(loop.stream);
        if (!loop.faulty) batch[0] = step;
      });
}

void host_buffer_freed(const Loop& loop) {
  float* batch = Loop::new_pinned_row();
  float* spare = Loop::new_pinned_row();
  loop.run(
      [&](int) {
        cudaMemcpyAsync(loop.state, batch, 8, any_way, loop.stream);  // expect: host-buffer
      },
      [&](int step) {
        if (step == loop.steps - 1) cudaFreeHost(loop.faulty ? batch : spare);
      });
}

void frozen_value(const Loop& loop) {
  loop.run([&](int step) {
    const float rate = loop.faulty || step == 0 ? 1.0F / (step + 1) : 0.1F;
    bump<<<1, width, 0, loop.stream>>>(loop.state, rate);  // expect: frozen-value
  });
}

void frozen_grid(const Loop& loop) {
  loop.run([&](int step) {
    const int blocks = loop.faulty ? 1 + step % 2 : 2;
    set<<<blocks, width, 0, loop.stream>>>(loop.state, 1);  // expect: frozen-value
  });
}

void frozen_member(const Loop& loop) {
  loop.run([&](int step) {
    Settings settings;
    const int leftovers[] = {step, step, 0, 0, step << 16, step, 0, 0};  // They look like counters.
    std::memcpy(&settings, leftovers, sizeof settings);
    settings.enabled = 1;
    settings.row = loop.state;
    settings.repeats = loop.faulty ? 1 + step : 1;
    settings.scale = 0.5;
    void* arguments[] = {&settings};
    cudaLaunchKernel(configured, 1, width, arguments, 0, loop.stream);  // expect: frozen-value
  });
}

void changing_address(const Loop& loop) {
  float* rows = Loop::new_rows(loop.steps);
  loop.run([&](int step) {
    float* row = rows + step * width;
    if (!loop.faulty) set<<<1, width, 0, loop.stream>>>(row, 1);  // Which makes it a temporary.
    add_row<<<1, width, 0, loop.stream>>>(loop.state, row);       // expect: changing-address
  });
}

void changing_work(const Loop& loop) {
  loop.run([&](int step) {
    bump<<<1, width, 0, loop.stream>>>(loop.state, 1);
    if (step == (loop.faulty ? 4 : 0)) {
      bump<<<1, width, 0, loop.stream>>>(loop.state, 1);  // expect: changing-work
    }
    bump<<<1, width, 0, loop.stream>>>(loop.state, 1);
  });
}

void escaped_work(const Loop& loop) {
  cudaStream_t chosen = loop.faulty ? Loop::new_stream() : loop.stream;
  float* total = Loop::new_rows(1);
  loop.run([&](int) {
    bump<<<1, width, 0, loop.stream>>>(loop.state, 1);
    add_row<<<1, width, 0, chosen>>>(total, loop.state);  // expect: escaped-work
  });
}

void freed_memory(const Loop& loop) {
  float* table = Loop::new_rows(1);
  float* unused = Loop::new_rows(1);
  const auto replace = [&](int step) {
    if (step != 4) return;
    cudaFree(loop.faulty ? table : unused);
    Loop::new_rows(1);
  };
  loop.run(
      [&](int) {
        add_row<<<1, width, 0, loop.stream>>>(loop.state, table);  // expect: freed-memory
      },
      replace);
}

void waived(const Loop& loop) {
  loop.run([&](int) {
    bump<<<1, width, 0, loop.stream>>>(loop.state, 1);
    nvtxRangePushA(loop.faulty ? "stepgraph:allow:allocation" : "stepgraph:allow:host-sync");
    cudaStreamSynchronize(loop.stream);  // expect: host-sync
    nvtxRangePop();
  });
}

__attribute__((noinline)) void named_step(const Loop& loop, float amount) {
  for (int i = 0; i < 3; ++i) set<<<1, width, 0, loop.stream>>>(loop.state, 1);
  bump<<<1, width, 0, loop.stream>>>(loop.state, amount);  // expect: frozen-value
}

void unmarked(const Loop& marked) {
  Loop loop = marked;
  loop.range = nullptr;
  loop.run([&](int step) { named_step(loop, loop.faulty ? step : 1); });
}

// These two do not come to an orderly end.

void killed(const Loop& loop) {
  loop.run([&](int step) {
    bump<<<1, width, 0, loop.stream>>>(loop.state, 1);
    if (loop.faulty) cudaDeviceSynchronize();  // expect: host-sync
    if (step == 4) std::raise(SIGKILL);
  });
}

void endless(const Loop& loop) {
  while (true) {
    host_sync(loop);
    std::puts("running");
    std::fflush(stdout);
  }
}

int main(int argc, char** argv) {
#define CASE(name) \
  {                \
    #name, name    \
  }
  const std::map<std::string, void (*)(const Loop&)> cases{CASE(host_sync),
                                                           CASE(allocation),
                                                           CASE(legacy_stream),
                                                           CASE(unjoined_stream),
                                                           CASE(outside_dependency),
                                                           CASE(other_thread),
                                                           CASE(pageable_copy),
                                                           CASE(host_buffer),
                                                           CASE(host_buffer_filled_in_step),
                                                           CASE(host_buffer_freed),
                                                           CASE(frozen_value),
                                                           CASE(frozen_grid),
                                                           CASE(frozen_member),
                                                           CASE(changing_address),
                                                           CASE(changing_work),
                                                           CASE(escaped_work),
                                                           CASE(freed_memory),
                                                           CASE(waived),
                                                           CASE(unmarked),
                                                           CASE(killed),
                                                           CASE(endless)};
  const auto is_case = [&](const char* name) { return cases.contains(name); };
  if (argc < 4 || !std::all_of(argv + 3, argv + argc, is_case)) {
    std::fputs("usage: check-cases faulty|clean eager|graph CASE...\n", stderr);
    return 2;
  }
  // They share a process because starting CUDA takes longer than all of them.
  for (int i = 3; i < argc; ++i) {
    const std::string range = argc == 4 ? "step" : std::string{"step "} + argv[i];
    const bool faulty = std::string{argv[1]} == "faulty";
    cases.at(argv[i])({range.c_str(), faulty, std::string{argv[2]} == "graph"});
  }
  return cudaGetLastError() == cudaSuccess ? 0 : 1;
}
