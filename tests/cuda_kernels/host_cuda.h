// Included ahead of a .cu file, this lets the host's compiler build it. The types and the
// half-precision conversions are CUDA's own; the threads and the intrinsics are imitated.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <functional>

#undef __shared__
#define __shared__
#undef __launch_bounds__
#define __launch_bounds__(...)
#define cudaLaunchKernelEx launch_on_host
#define cudaGetErrorString(error) "the launch was refused"

inline thread_local uint3 threadIdx, blockIdx;

void __syncthreads();
cudaError_t run_grid(const cudaLaunchConfig_t&, void* kernel, const std::function<void()>& thread);

template <class... Parameters, class... Arguments>
cudaError_t launch_on_host(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                           const Arguments&... arguments) {
  return run_grid(*config, reinterpret_cast<void*>(kernel), [&] { kernel(arguments...); });
}

// Relaxed, as on a card, so that they hide no race.
inline void atomicAdd(int* to, int value) { __atomic_fetch_add(to, value, __ATOMIC_RELAXED); }

inline void atomicMax(int* to, int value) {
  int seen = __atomic_load_n(to, __ATOMIC_RELAXED);
  while (seen < value &&
         !__atomic_compare_exchange_n(to, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline std::uint64_t __umul64hi(__uint128_t a, std::uint64_t b) { return a * b >> 64; }

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (std::uint64_t(high) << 32 | low) >> shift % 32;
}
