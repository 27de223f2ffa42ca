// Scale, noise, bias, ramp and residual on values that a thread holds in its registers.
#pragma once

#include <cmath>

#include "packs.cuh"

#define EACH_VALUE UNROLL for (int i = 0; i < N; ++i) UNROLL for (int k = 0; k < V; ++k)

namespace ganblot::gpu {

// Where a pack begins. It runs along the images' innermost axis.
struct Place {
  Index sample, channel, pixel;
};

inline bool is_identity(const Epilogue& e) {
  return !e.scale && !e.noise.data && !e.bias && !e.residual.data && e.ramp.slope == 1 &&
         e.ramp.gain == 1 && e.ramp.limit == INFINITY;
}

// Whether the operands that run along the innermost axis can be read in packs.
inline bool operands_aligned(const Epilogue& e) {
  return aligned(e.residual.data) &&
         (e.channels_last ? aligned(e.scale, e.bias) : aligned(e.noise.data));
}

// An operand runs along the packs, or else has one value for each.
template <bool kAlong, int N, int V, class Offset>
DEVICE void gather(float (&to)[N][V], const float* from, const Offset& offset) {
  if constexpr (kAlong) {
    UNROLL for (int i = 0; i < N; ++i) load<float>(to[i], from, offset(i));
  } else {
    EACH_VALUE to[i][k] = from[offset(i)];
  }
}

// Each step covers all N packs, so that its loads are in flight together.
template <class T, bool kChannelsLast, int N, int V>
DEVICE void finish(float (&v)[N][V], const Place (&at)[N], const Epilogue& e) {
  float operand[N][V];
  if (e.scale) {
    gather<kChannelsLast>(operand, e.scale,
                          [&](int i) { return at[i].sample * e.channels + at[i].channel; });
    EACH_VALUE v[i][k] *= operand[i][k];
  }
  if (e.noise.data) {
    gather<!kChannelsLast>(operand, e.noise.data,
                           [&](int i) { return at[i].sample * e.noise.stride + at[i].pixel; });
    EACH_VALUE v[i][k] += operand[i][k];
  }
  if (e.bias) {
    gather<kChannelsLast>(operand, e.bias, [&](int i) { return at[i].channel; });
    EACH_VALUE v[i][k] += operand[i][k];
  }
  // Comparisons keep NaN. A slope of 0 must turn -inf into 0, which multiplying would not.
  const auto [slope, gain, limit] = e.ramp;
  if (slope == 0) {
    EACH_VALUE v[i][k] = v[i][k] < 0 ? 0 : v[i][k] * gain;
  } else if (slope != 1 || gain != 1) {
    EACH_VALUE v[i][k] *= v[i][k] < 0 ? gain * slope : gain;
  }
  if (limit < INFINITY) {
    EACH_VALUE v[i][k] = fabsf(v[i][k]) > limit ? copysignf(limit, v[i][k]) : v[i][k];
  }
  if (e.residual.data) {
    UNROLL for (int i = 0; i < N; ++i) {
      const auto [sample, channel, pixel] = at[i];
      const Index inner = kChannelsLast ? pixel * e.channels + channel : channel * e.pixels + pixel;
      load<T>(operand[i], e.residual.data, sample * e.residual.stride + inner);
    }
    EACH_VALUE v[i][k] += operand[i][k];
  }
}

}  // namespace ganblot::gpu
