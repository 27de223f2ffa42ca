// Choosing a kernel's instance, queueing it, and finding a thread's place in the grid.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "kernels.h"

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

namespace ganblot::gpu {

// Larger kernels also state how many blocks share a multiprocessor. Left to guess, ptxas spills.
constexpr int kThreads = 128;

extern __shared__ uint4 shared_memory[];

__host__ DEVICE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

// Calls run(T()) for the call's dtype.
template <class Run>
void with_dtype(Call call, const Run& run) {
  if (call.dtype == Dtype::f32) return run(float());
  call.dtype == Dtype::f16 ? run(__half()) : run(__nv_bfloat16());
}

// The grid has one axis, since the other two stop at 65,535.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Call call, Index threads, std::size_t shared_bytes,
            const Arguments&... arguments) {
  const Index blocks = ceil_div(threads, kThreads);
  if (blocks > INT32_MAX) throw std::length_error("a tensor is too large for the CUDA kernels");
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(unsigned(blocks)), config.blockDim = dim3(kThreads);
  config.dynamicSmemBytes = shared_bytes, config.stream = cudaStream_t(call.stream);
  if (const cudaError_t error = cudaLaunchKernelEx(&config, kernel, arguments...))
    throw std::runtime_error(std::string("a CUDA kernel did not start: ") +
                             cudaGetErrorString(error));
}

DEVICE Index thread_index() { return Index(blockIdx.x) * kThreads + threadIdx.x; }

// Divides any Index >= 0 with one multiplication (Granlund and Montgomery, 1994). The card has no
// integer division, and emulating a 64-bit one would cost more than the rest of a thread's work.
class Divisor {
 public:
  explicit Divisor(Index divisor) : divisor_(divisor) {
    while ((Index(1) << shift_) < divisor) ++shift_;
    magic_ = std::uint64_t((__uint128_t((Index(1) << shift_) - divisor) << 64) / divisor) + 1;
  }

  // Returns the remainder, and leaves the quotient in `n`.
  DEVICE Index take(Index& n) const {
    const Index dividend = n;
    n = Index((__umul64hi(n, magic_) + n) >> shift_);
    return dividend - n * divisor_;
  }

 private:
  Index divisor_;
  std::uint64_t magic_;
  int shift_ = 0;
};

}  // namespace ganblot::gpu
