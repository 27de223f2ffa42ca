// The kernels' parameters and entry points. Kernels see raw pointers only; binding.cpp has torch.
#pragma once

#include "../common/parameters.h"

namespace ganblot::gpu {

enum class Dtype { f32, f16, bf16 };

// Every `void*` in a kernel's parameters points to `dtype`. Its device is the current one.
struct Call {
  Dtype dtype;
  void* stream;
};

// clamp(gain * leaky_relu(x, slope), -limit, limit)
struct Ramp {
  float slope, gain, limit;
};

// ramp(x * scale + noise + bias) + residual on dense images. Any pointer may be null.
struct Epilogue {
  Index channels, pixels;
  bool channels_last;
  const float* scale;    // [batch, channels]
  Samples<float> noise;  // [batch, pixels]
  const float* bias;     // [channels]
  Ramp ramp;
  Samples<void> residual;
};

// Each queues one kernel, or throws. Nothing is empty.

void bias_act(Call, void* y, const void* x, Index size, Epilogue);
void bias_act_gradient(Call, void* result, const void* y, const void* grad, Index size, Ramp);
void upfirdn2d(Call, const Upfirdn2d<void, float>&, const Epilogue&);
// `sums` is [rows, cells, powers, pieces], and the caller adds up the pieces.
void cell_moments(Call, const Cells<void>&, const float* weights, double* sums, Index pieces);
void cell_polynomial(Call, const Cells<void>&, const double* table, void* y);
void keyed_noise(Call, const Noise&);

}  // namespace ganblot::gpu
