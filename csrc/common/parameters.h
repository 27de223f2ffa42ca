// The parameters that the CPU and the CUDA kernels have in common.
#pragma once

#include <cstdint>

namespace ganblot {

using Index = std::int64_t;

// Images are [planes, height, width, depth]: depth is 1 for NCHW, or the channels if they are last.
template <class T, class Tap = T>
struct Upfirdn2d {
  T* y;
  const T* x;
  const Tap* taps;
  Index planes, depth, in_height, in_width, out_height, out_width, taps_height, taps_width;
  Index up_x, up_y, down_x, down_y, pad_x, pad_y;
};

// A batch of dense images. A stride of 0 shares one among the batch.
template <class T>
struct Samples {
  const T* data;
  Index stride;
};

// Values [rows, length] fall in the cell floor(p) of p = clamp(x * scale + offset, 0, cells - 1).
template <class T>
struct Cells {
  const T* x;
  Index rows, length, cells, powers;
  double scale, offset;
};

struct Noise {
  float* y;
  const std::int64_t* keys;  // [batch, 2]
  const float* quantiles;    // [65536]
  Index batch, height, width;
};

}  // namespace ganblot
