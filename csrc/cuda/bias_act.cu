// The epilogue as a pass of its own, which is also bias_act and the modulation; and its gradient.
#include "epilogue.cuh"

namespace ganblot::gpu {
namespace {

constexpr int N = 2;  // packs in flight for each thread

// Neighbouring threads take neighbouring packs.
template <int V>
DEVICE Index pack_start(int i) {
  return ((Index(blockIdx.x) * N + i) * kThreads + threadIdx.x) * V;
}

Index threads_for(Index packs) { return ceil_div(packs, N * kThreads) * kThreads; }

template <class T, int V, bool kChannelsLast>
__global__ void __launch_bounds__(kThreads, 8)
    bias_act_kernel(void* y, const void* x, Index size, Epilogue e, Divisor inner, Divisor outer) {
  float v[N][V];
  Place at[N];
  UNROLL for (int i = 0; i < N; ++i) {
    const bool inside = pack_start<V>(i) < size;
    Index rest = inside ? pack_start<V>(i) : 0;
    load<T>(v[i], x, rest, inside);
    const Index along = inner.take(rest), across = outer.take(rest);
    at[i] = kChannelsLast ? Place{rest, along, across} : Place{rest, across, along};
  }
  finish<T, kChannelsLast>(v, at, e);
  UNROLL for (int i = 0; i < N; ++i)
    if (pack_start<V>(i) < size) store<T>(y, pack_start<V>(i), v[i]);
}

template <class T, int V>
__global__ void __launch_bounds__(kThreads)
    gradient_kernel(void* result, const void* y, const void* grad, Index size, Ramp ramp) {
  float output[N][V], v[N][V];
  UNROLL for (int i = 0; i < N; ++i) {
    load<T>(output[i], y, pack_start<V>(i), pack_start<V>(i) < size);
    load<T>(v[i], grad, pack_start<V>(i), pack_start<V>(i) < size);
  }
  const float limit = float(T(ramp.limit));  // as a clamped output was stored
  EACH_VALUE {
    v[i][k] *= output[i][k] > 0 ? ramp.gain : ramp.gain * ramp.slope;
    // Where the ramp is flat, even an infinite gradient gives 0.
    if (ramp.slope == 0 && !(output[i][k] > 0)) v[i][k] = 0;
    if (ramp.limit < INFINITY && !(fabsf(output[i][k]) < limit)) v[i][k] = 0;
  }
  UNROLL for (int i = 0; i < N; ++i)
    if (pack_start<V>(i) < size) store<T>(result, pack_start<V>(i), v[i]);
}

}  // namespace

void bias_act(Call call, void* y, const void* x, Index size, Epilogue e) {
  // With one pixel or one channel the layouts coincide: run along the longer axis.
  if (e.pixels == 1 || e.channels == 1) e.channels_last = e.pixels == 1;
  const Index inner = e.channels_last ? e.channels : e.pixels;
  with_dtype(call, [&](auto zero) {
    using T = decltype(zero);
    constexpr int V = kPack<T>;
    const bool packed = inner % V == 0 && aligned(y, x) && operands_aligned(e);
    auto kernel = packed ? bias_act_kernel<T, V, false> : bias_act_kernel<T, 1, false>;
    if (e.channels_last)
      kernel = packed ? bias_act_kernel<T, V, true> : bias_act_kernel<T, 1, true>;
    launch(kernel, call, threads_for(packed ? size / V : size), 0, y, x, size, e, Divisor(inner),
           Divisor(e.channels * e.pixels / inner));
  });
}

void bias_act_gradient(Call call, void* result, const void* y, const void* grad, Index size,
                       Ramp ramp) {
  with_dtype(call, [&](auto zero) {
    using T = decltype(zero);
    constexpr int V = kPack<T>;
    const bool packed = size % V == 0 && aligned(result, y, grad);
    launch(packed ? gradient_kernel<T, V> : gradient_kernel<T, 1>, call,
           threads_for(packed ? size / V : size), 0, result, y, grad, size, ramp);
  });
}

}  // namespace ganblot::gpu
