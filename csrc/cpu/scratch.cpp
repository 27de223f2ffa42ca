// Per-thread working memory, kept between calls because fresh pages cost more than the kernels.
#include <sys/mman.h>

#include <cstdlib>
#include <new>

#include "kernels.h"

namespace ganblot {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr bool kExactSizes = true;  // so that an overrun cannot hide in an older, larger buffer
#else
constexpr bool kExactSizes = false;
#endif
constexpr std::size_t kHugePage = 2 << 20;

// On the whole huge pages within the range.
void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  const std::size_t skip = -reinterpret_cast<std::uintptr_t>(data) % kHugePage;
  madvise(static_cast<char*>(data) + skip, (bytes - skip) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

class Buffer {
 public:
  ~Buffer() { release(); }

  void* at_least(std::size_t bytes) {
    if (bytes <= size && !kExactSizes) return data;
    release();
    if (bytes < kHugePage / 8 || kExactSizes) {
      if (posix_memalign(&data, 64, bytes) != 0) throw std::bad_alloc();
    } else {
      // Mapped afresh, since memory that the heap has used before stays in small pages.
      bytes = (bytes + kHugePage - 1) / kHugePage * kHugePage;
      void* pages = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (pages == MAP_FAILED) throw std::bad_alloc();
      mapping = pages;
      data = static_cast<char*>(pages) + -reinterpret_cast<std::uintptr_t>(pages) % kHugePage;
      advise_huge_pages(data, bytes);
    }
    size = bytes;
    return data;
  }

 private:
  void release() {
    mapping ? void(munmap(mapping, size + kHugePage)) : std::free(data);
    mapping = data = nullptr, size = 0;
  }

  void *mapping = nullptr, *data = nullptr;
  std::size_t size = 0;
};

}  // namespace

void prefer_huge_pages(void* data, std::size_t bytes) {
  if (bytes >= 8 * kHugePage) advise_huge_pages(data, bytes);
}

void* scratch(Slot slot, std::size_t bytes) {
  thread_local Buffer buffers[int(Slot::count)];
  return buffers[int(slot)].at_least(bytes);
}

}  // namespace ganblot
