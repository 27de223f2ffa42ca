// upfirdn2d with the epilogue: unrolled tiles for StyleGAN's 4x4 filters, and a loop for the rest.
#include <algorithm>
#include <cstdlib>

#include "epilogue.cuh"

namespace ganblot::gpu {
namespace {

using Filter = Upfirdn2d<void, float>;

constexpr int kTaps = 4;

// Threads are numbered by plane, then by tile down and across the image, then by pack of channels.
struct Grid {
  Index threads;
  Divisor packs, across, down, channels;

  Grid(const Filter& p, const Epilogue& e, int rows, int columns, int depth)
      : threads(p.planes * ceil_div(p.out_height, rows) * ceil_div(p.out_width, columns) *
                (p.depth / depth)),
        packs(p.depth / depth),
        across(ceil_div(p.out_width, columns)),
        down(ceil_div(p.out_height, rows)),
        channels(e.channels) {}

  template <bool kChannelsLast>
  DEVICE Place place(Index plane, Index channel, Index pixel) const {
    if (!kChannelsLast) channel = channels.take(plane);
    return {plane, channel, pixel};
  }
};

// A thread makes one pack, from the taps that meet a real sample.
template <class T, int V, bool kChannelsLast>
__global__ void __launch_bounds__(kThreads)
    any_filter_kernel(Filter p, Epilogue e, Grid grid, Divisor up_x, Divisor up_y) {
  Index plane = thread_index();
  if (plane >= grid.threads) return;
  const Index channel = kChannelsLast ? grid.packs.take(plane) * V : 0;
  const Index x = grid.across.take(plane), y = grid.down.take(plane);
  const Index left = x * p.down_x - p.pad_x, top = y * p.down_y - p.pad_y;
  Index first_x = left > 0 ? left + p.up_x - 1 : 0, first_y = top > 0 ? top + p.up_y - 1 : 0;
  up_x.take(first_x), up_y.take(first_y);

  float sum[1][V] = {}, in[V];
  for (Index row = first_y, i = row * p.up_y - top; row < p.in_height && i < p.taps_height;
       ++row, i += p.up_y) {
    const Index start = (plane * p.in_height + row) * p.in_width;
    for (Index column = first_x, j = column * p.up_x - left;
         column < p.in_width && j < p.taps_width; ++column, j += p.up_x) {
      load<T>(in, p.x, (start + column) * p.depth + channel);
      UNROLL for (int k = 0; k < V; ++k) sum[0][k] += in[k] * p.taps[i * p.taps_width + j];
    }
  }
  const Place at[] = {grid.place<kChannelsLast>(plane, channel, y * p.out_width + x)};
  finish<T, kChannelsLast>(sum, at, e);
  store<T>(p.y, thread_index() * V, sum[0]);
}

// The outputs that a thread keeps in registers: kRows x kColumns pixels of kDepth channels.
template <class T, bool kChannelsLast, int kUp, int kDown>
struct Tile {
  static constexpr int V = kPack<T>, kDepth = kChannelsLast ? V : 1;
  static constexpr int kColumns = kChannelsLast ? 2 / kDown : V, kRowPacks = kColumns * kDepth / V;
  static constexpr int kRows = kChannelsLast || kDown == 2 ? 4 : 8;
  static constexpr int kInRows = ((kRows - 1) * kDown + kTaps - 1) / kUp + 1;
  static constexpr int kInColumns = ((kColumns - 1) * kDown + kTaps - 1) / kUp + 1;

  float sums[kRows * kRowPacks][V] = {};

  // No branch and no store comes between the loads, so many of them can be in flight.
  DEVICE Tile(const Filter& p, Index plane, int top, int left, int channel) {
    const int height = int(p.in_height), width = int(p.in_width);
    const int in_top = (top * kDown - int(p.pad_y)) / kUp;
    const int in_left = (left * kDown - int(p.pad_x)) / kUp;
    unsigned columns = 0;  // those inside the image
    UNROLL for (int j = 0; j < kInColumns; ++j)
      columns |= unsigned(unsigned(in_left + j) < unsigned(width)) << j;
    float taps[kTaps * kTaps];
    load<float>(taps, p.taps, 0);

    const Index depth = kChannelsLast ? p.depth : 1, size = p.planes * p.in_height * p.in_width;
    Index at = ((plane * height + in_top) * width + in_left) * depth + channel;
    UNROLL for (int i = 0; i < kInRows; ++i, at += width * depth) {
      const bool inside = unsigned(in_top + i) < unsigned(height);
      float in[kInColumns * kDepth];
      if constexpr (kChannelsLast) {
        UNROLL for (int j = 0; j < kInColumns; ++j) {
          float pack[V];
          load<T>(pack, p.x, at + j * depth, inside && columns >> j & 1);
          UNROLL for (int k = 0; k < V; ++k) in[j * V + k] = pack[k];
        }
      } else {
        load_run(in, static_cast<const T*>(p.x), at, inside ? size : 0, columns);
      }
      UNROLL for (int n = 0; n < kRows * kColumns * kDepth; ++n) {
        const int tap_y = i * kUp - n / (kColumns * kDepth) * kDown, x = n / kDepth % kColumns;
        if (tap_y < 0 || tap_y >= kTaps) continue;
        UNROLL for (int tap_x = x % kUp; tap_x < kTaps; tap_x += kUp)
          sums[n / V][n % V] +=
              in[(x * kDown + tap_x) / kUp * kDepth + n % kDepth] * taps[tap_y * kTaps + tap_x];
      }
    }
  }
};

// A tile's part that lies in the image.
struct Extent {
  Index start;
  int rows, columns;
};

// NCHW rows that are not whole packs. The block's tiles pass through shared memory, so that
// neighbouring threads store neighbouring values.
template <class T, int kRows, int V>
DEVICE void store_ragged(T* y, Index width, const float (&sums)[kRows][V], Extent own) {
  T* values = reinterpret_cast<T*>(shared_memory);
  Extent* extents = reinterpret_cast<Extent*>(shared_memory + kRows * kThreads);
  UNROLL for (int i = 0; i < kRows; ++i)
    store<T>(values, (i * kThreads + threadIdx.x) * V, sums[i]);
  extents[threadIdx.x] = own;
  __syncthreads();
  const int column = threadIdx.x % V;
  UNROLL for (int k = 0; k < V; ++k) {
    const int n = k * kThreads + threadIdx.x;
    const Extent tile = extents[n / V];
    UNROLL for (int i = 0; i < kRows; ++i)
      if (i < tile.rows && column < tile.columns)
        y[tile.start + i * width + column] = values[i * kThreads * V + n];
  }
}

template <class T, bool kChannelsLast, int kUp, int kDown>
__global__ void __launch_bounds__(kThreads, 3)
    tiled_kernel(Filter p, Epilogue e, Grid grid, bool finishes) {
  using Own = Tile<T, kChannelsLast, kUp, kDown>;
  constexpr int V = Own::V, kRows = Own::kRows, kAcross = Own::kRowPacks, N = kRows * kAcross;
  // A spare thread repeats the first one's sums, since it may have to reach a barrier.
  const bool spare = thread_index() >= grid.threads;
  Index plane = spare ? 0 : thread_index();
  const int channel = kChannelsLast ? int(grid.packs.take(plane)) * V : 0;
  const int left = int(grid.across.take(plane)) * Own::kColumns;
  const int top = int(grid.down.take(plane)) * kRows;
  Own tile(p, plane, top, left, channel);

  const Index width = p.out_width, depth = kChannelsLast ? p.depth : 1, pixel = top * width + left;
  const Extent own = {(plane * e.pixels + pixel) * depth + channel,
                      spare ? 0 : int(p.out_height) - top, int(width) - left};
  if constexpr (!kChannelsLast)
    if (width % V) return store_ragged(static_cast<T*>(p.y), width, tile.sums, own);
  const auto inside = [&](int i) { return i / kAcross < own.rows && i % kAcross < own.columns; };
  const auto offset = [&](int i) { return i / kAcross * width + i % kAcross; };
  if constexpr (kUp == kDown)
    if (finishes) {
      Place at[N];
      UNROLL for (int i = 0; i < N; ++i)
        at[i] = grid.place<kChannelsLast>(plane, channel, pixel + (inside(i) ? offset(i) : 0));
      finish<T, kChannelsLast>(tile.sums, at, e);
    }
  UNROLL for (int i = 0; i < N; ++i)
    if (inside(i)) store<T>(p.y, own.start + offset(i) * depth, tile.sums[i]);
}

template <class T, bool kChannelsLast, int kUp, int kDown>
bool try_tiles(Call call, const Filter& p, const Epilogue& e) {
  using Own = Tile<T, kChannelsLast, kUp, kDown>;
  const bool ragged = !kChannelsLast && p.out_width % Own::V, finishes = !is_identity(e);
  const Index longest = std::max({p.in_height, p.in_width, p.out_height, p.out_width, p.depth,
                                  std::abs(p.pad_x), std::abs(p.pad_y)});
  // Even padding gives every upsampled tile the same phase. Places within an image are `int`s.
  if (p.taps_height != kTaps || p.taps_width != kTaps || !aligned(p.taps) || p.up_x != kUp ||
      p.up_y != kUp || p.down_x != kDown || p.down_y != kDown || p.pad_x % kUp || p.pad_y % kUp ||
      longest >= 1 << 29 || (finishes && (ragged || kUp != kDown)))
    return false;
  const Grid grid(p, e, Own::kRows, Own::kColumns, Own::kDepth);
  const std::size_t shared = ragged ? kThreads * (Own::kRows * sizeof(uint4) + sizeof(Extent)) : 0;
  launch(tiled_kernel<T, kChannelsLast, kUp, kDown>, call, grid.threads, shared, p, e, grid,
         finishes);
  return true;
}

template <class T, bool kChannelsLast>
void filter(Call call, const Filter& p, const Epilogue& e) {
  const Index run = kChannelsLast ? p.depth : p.planes * p.in_height * p.in_width;
  const bool packed = run % kPack<T> == 0 && aligned(p.y, p.x) && operands_aligned(e);
  if (packed && (try_tiles<T, kChannelsLast, 1, 1>(call, p, e) ||
                 try_tiles<T, kChannelsLast, 2, 1>(call, p, e) ||
                 try_tiles<T, kChannelsLast, 1, 2>(call, p, e)))
    return;
  constexpr int V = kChannelsLast ? kPack<T> : 1;
  const Grid grid(p, e, 1, 1, packed ? V : 1);
  launch(packed ? any_filter_kernel<T, V, kChannelsLast> : any_filter_kernel<T, 1, kChannelsLast>,
         call, grid.threads, 0, p, e, grid, Divisor(p.up_x), Divisor(p.up_y));
}

}  // namespace

void upfirdn2d(Call call, const Filter& p, const Epilogue& e) {
  with_dtype(call, [&](auto zero) {
    using T = decltype(zero);
    e.channels_last ? filter<T, true>(call, p, e) : filter<T, false>(call, p, e);
  });
}

}  // namespace ganblot::gpu
