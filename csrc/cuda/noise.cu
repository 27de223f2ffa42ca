// Counter-based Gaussian noise, bit for bit as in ganblot_fast/ops/noise.py.
#include "launch.cuh"

namespace ganblot::gpu {
namespace {

DEVICE std::uint32_t mix(std::uint32_t word) {
  word = (word ^ word >> 16) * 0x45D9F3Bu;
  word = (word ^ word >> 16) * 0x45D9F3Bu;
  return word ^ word >> 16;
}

__global__ void __launch_bounds__(kThreads) noise_kernel(Noise p, Divisor width, Divisor height) {
  Index sample = thread_index();
  const auto x = std::uint32_t(width.take(sample)), y = std::uint32_t(height.take(sample));
  if (sample >= p.batch) return;
  const auto first = std::uint32_t(p.keys[2 * sample]);
  const auto second = std::uint32_t(p.keys[2 * sample + 1]);
  p.y[thread_index()] = p.quantiles[mix(mix(mix(y << 16 | x) ^ first) ^ second) >> 16];
}

}  // namespace

void keyed_noise(Call call, const Noise& p) {
  launch(noise_kernel, call, p.batch * p.height * p.width, 0, p, Divisor(p.width),
         Divisor(p.height));
}

}  // namespace ganblot::gpu
