// Runs a grid on the host, and stands in for torch's device guard and current stream.
#include <pthread.h>
#include <sanitizer/asan_interface.h>

#include <set>
#include <thread>

#include "host_cuda.h"

namespace ganblot::gpu {
uint4 shared_memory[48 * 1024 / sizeof(uint4)];  // what a block gets without asking for more
}

namespace {

using ganblot::gpu::shared_memory;

#ifdef __SANITIZE_THREAD__
constexpr bool kAlwaysThreads = true;
#else
constexpr bool kAlwaysThreads = false;  // a kernel without shared memory has no barrier
#endif

// Two barriers take turns. With one, ThreadSanitizer would order a thread that wakes late after
// those that are already waiting again, and miss their races.
struct Barrier {
  pthread_barrier_t pair[2];

  explicit Barrier(unsigned count) {
    for (pthread_barrier_t& each : pair) pthread_barrier_init(&each, nullptr, count);
  }

  void wait(unsigned turn) { pthread_barrier_wait(&pair[turn % 2]); }
};

// A host thread for each thread of a block. They outlive a launch, as they are slow to start.
struct Block {
  Barrier ends, sync;
  std::function<void(unsigned)> work;

  explicit Block(unsigned size) : ends(size + 1), sync(size) {
    for (unsigned i = 0; i < size; ++i)
      std::thread([this, i] {
        for (;;) ends.wait(0), work(i), ends.wait(1);
      }).detach();
  }

  void run(std::function<void(unsigned)> each) { work = each, ends.wait(0), ends.wait(1); }
};

Block* block;
std::set<void*> kernels;
int guards;
char callers_stream;

}  // namespace

extern "C" {

unsigned last_blocks = UINT32_MAX;  // a test of a huge tensor runs only the end of the grid

int kernels_launched() { return kernels.size(); }
int aoti_torch_create_device_guard(int, void** guard) { return ++guards, *guard = &guards, 0; }
int aoti_torch_delete_device_guard(void*) { return --guards, 0; }
int aoti_torch_get_current_cuda_stream(int, void** stream) { return *stream = &callers_stream, 0; }
}

void __syncthreads() {
  thread_local unsigned turn;
  block->sync.wait(turn++);
}

cudaError_t run_grid(const cudaLaunchConfig_t& config, void* kernel,
                     const std::function<void()>& thread) {
  const unsigned blocks = config.gridDim.x, size = config.blockDim.x;
  const std::size_t shared = config.dynamicSmemBytes;
  if (guards != 1 || config.stream != cudaStream_t(&callers_stream) || blocks == 0 ||
      shared > sizeof shared_memory)
    return cudaErrorInvalidValue;
  kernels.insert(kernel);
  if (!block) block = new Block(size);

  const unsigned first = blocks - std::min(blocks, last_blocks);
  // Host threads change roles from block to block, so that a race between blocks shows too.
  const auto play = [&](unsigned b, unsigned i) {
    blockIdx.x = b, threadIdx.x = (i + b) % size;
    thread();
  };
  const auto play_all = [&](unsigned i) {
    for (unsigned b = first; b < blocks; ++b) play(b, i);
  };
  ASAN_POISON_MEMORY_REGION(shared_memory, sizeof shared_memory);
  ASAN_UNPOISON_MEMORY_REGION(shared_memory, shared);
  if (shared) {
    for (unsigned b = first; b < blocks; ++b) {
      memset(shared_memory, 0xFF, shared);  // NaN in every dtype
      block->run([&](unsigned i) { play(b, i); });
    }
  } else if (kAlwaysThreads) {
    block->run(play_all);
  } else {
    for (unsigned i = 0; i < size; ++i) play_all(i);
  }
  return cudaSuccess;
}
