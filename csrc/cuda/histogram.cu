// The histogram's sums per cell, and their adjoint.
#include <cmath>

#include "packs.cuh"

namespace ganblot::gpu {
namespace {

// A block adds up a chunk at a time in fixed point, so the order of its atomics changes no bit. A
// term is two limbs, as only 32-bit additions to shared memory are native.
constexpr int kEach = 16, kChunk = kEach * kThreads, kLimbBits = 19, kTermBits = 2 * kLimbBits;
static_assert(Index(kChunk) << kLimbBits <= INT32_MAX);
constexpr int kBlockCells = 1024;  // more cells than this are shared out among blocks
constexpr int kNotFinite = 0x7F800000;

struct Located {
  int cell;
  double fraction;

  DEVICE Located(const Cells<void>& p, float x) {
    // Unfused, a value on a boundary falls in the cell where the reference puts it.
    double position = __dadd_rn(__dmul_rn(x, p.scale), p.offset);
    position = position > double(p.cells - 1) ? double(p.cells - 1) : position < 0 ? 0 : position;
    cell = position > 0 ? int(position) : 0;  // NaN never becomes an index
    fraction = position - cell;
  }
};

// A block takes every `pieces`-th chunk of one row, for one span of cells.
template <class T, int V>
__global__ void __launch_bounds__(kThreads, 4)
    moments_kernel(Cells<void> p, const float* weights, double* sums, unsigned pieces,
                   unsigned spans) {
  const Index piece = blockIdx.x % pieces, row = blockIdx.x / pieces / spans;
  const int first = blockIdx.x / pieces % spans * kBlockCells, powers = int(p.powers);
  const int cells = p.cells - first < kBlockCells ? int(p.cells - first) : kBlockCells;
  const int entries = cells * powers;
  int *peak = reinterpret_cast<int*>(shared_memory), *high = peak + 1, *low = high + entries;
  sums += (row * p.cells + first) * powers * pieces + piece;

  for (Index chunk = piece; chunk * kChunk < p.length; chunk += pieces) {
    for (int i = threadIdx.x; i <= 2 * entries; i += kThreads) peak[i] = 0;
    __syncthreads();

    // The chunk's largest weight sets its unit. Magnitudes are ordered as their bits are.
    float x[kEach / V][V], weight[kEach / V][V];
    int largest = 0;
    UNROLL for (int i = 0; i < kEach / V; ++i) {
      const Index at = chunk * kChunk + (i * kThreads + threadIdx.x) * V;
      load<T>(x[i], p.x, row * p.length + at, at < p.length);
      if (weights) load<float>(weight[i], weights, row * p.length + at, at < p.length);
      UNROLL for (int k = 0; k < V; ++k) {
        if (!weights) weight[i][k] = at < p.length;
        const int bits = x[i][k] == x[i][k] ? __float_as_int(fabsf(weight[i][k])) : kNotFinite;
        largest = bits > largest ? bits : largest;
      }
    }
    atomicMax(peak, largest);
    __syncthreads();

    const bool finite = *peak < kNotFinite;
    const int exponent = (*peak >> 23) - 126 - kTermBits;
    const double per_unit = ldexp(1.0, -exponent), unit = finite ? ldexp(1.0, exponent) : NAN;
    UNROLL for (int n = 0; n < kEach; ++n) {
      const Located value(p, x[n / V][n % V]);
      const int cell = value.cell - first;
      if (!finite || cell < 0 || cell >= cells) continue;
      double term = weight[n / V][n % V] * per_unit;
      for (int i = cell * powers; i < (cell + 1) * powers; ++i, term *= value.fraction) {
        const long long units = llrint(term);
        if (const int limb = int(units >> kLimbBits)) atomicAdd(high + i, limb);
        if (const int limb = int(units & ((1 << kLimbBits) - 1))) atomicAdd(low + i, limb);
      }
    }
    __syncthreads();

    for (int i = threadIdx.x; i < entries; i += kThreads) {
      double& sum = sums[Index(i) * pieces];
      sum = (chunk == piece ? 0 : sum) + (double(high[i]) * (1 << kLimbBits) + low[i]) * unit;
    }
    __syncthreads();
  }
}

template <class T, int V>
__global__ void __launch_bounds__(kThreads)
    polynomial_kernel(Cells<void> p, const double* table, void* y, Divisor length) {
  const Index at = thread_index() * V;
  if (at >= p.rows * p.length) return;
  Index row = at;
  length.take(row);
  float v[V];
  load<T>(v, p.x, at);
  UNROLL for (int k = 0; k < V; ++k) {
    const auto [cell, f] = Located(p, v[k]);
    const double* c = table + (row * p.cells + cell) * p.powers;
    v[k] = float(c[0] + f * (p.powers == 2 ? c[1] : c[1] + f * c[2]));
  }
  store<T>(y, at, v);
}

}  // namespace

void cell_moments(Call call, const Cells<void>& p, const float* weights, double* sums,
                  Index pieces) {
  if (pieces > ceil_div(p.length, kChunk)) throw std::length_error("a piece would be empty");
  const Index spans = ceil_div(p.cells, kBlockCells), cells = spans > 1 ? kBlockCells : p.cells;
  with_dtype(call, [&](auto zero) {
    using T = decltype(zero);
    const bool packed = p.length % kPack<T> == 0 && aligned(p.x, weights);
    launch(packed ? moments_kernel<T, kPack<T>> : moments_kernel<T, 1>, call,
           p.rows * spans * pieces * kThreads, (1 + 2 * cells * p.powers) * sizeof(int), p, weights,
           sums, unsigned(pieces), unsigned(spans));
  });
}

void cell_polynomial(Call call, const Cells<void>& p, const double* table, void* y) {
  with_dtype(call, [&](auto zero) {
    using T = decltype(zero);
    const bool packed = p.length % kPack<T> == 0 && aligned(p.x, y);
    launch(packed ? polynomial_kernel<T, kPack<T>> : polynomial_kernel<T, 1>, call,
           p.rows * p.length / (packed ? kPack<T> : 1), 0, p, table, y, Divisor(p.length));
  });
}

}  // namespace ganblot::gpu
