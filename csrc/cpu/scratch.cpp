// Per-thread working memory, kept between calls because fresh pages cost more than the kernels.
#include <cstdlib>
#include <memory>
#include <new>

#include "kernels.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace ganblot {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr bool kExactSizes = true;  // so that an overrun cannot hide in an older, larger buffer
#else
constexpr bool kExactSizes = false;
#endif
constexpr std::size_t kHugePage = 2 << 20;

struct Buffer {
  std::unique_ptr<void, decltype(&std::free)> data{nullptr, &std::free};
  std::size_t bytes = 0;
};

}  // namespace

void* scratch(Slot slot, std::size_t bytes) {
  thread_local Buffer buffers[int(Slot::count)];
  Buffer& buffer = buffers[int(slot)];
  if (bytes > buffer.bytes || kExactSizes) {
    buffer = Buffer();
    const bool huge = bytes >= kHugePage / 4 && !kExactSizes;
    if (huge) bytes = (bytes + kHugePage - 1) / kHugePage * kHugePage;
    void* data = nullptr;
    if (posix_memalign(&data, huge ? kHugePage : 64, bytes) != 0) throw std::bad_alloc();
#ifdef __linux__
    if (huge) madvise(data, bytes, MADV_HUGEPAGE);
#endif
    buffer.data.reset(data);
    buffer.bytes = bytes;
  }
  return buffer.data.get();
}

}  // namespace ganblot
