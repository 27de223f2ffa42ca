// Turns finished sums into output: demodulation, noise, bias, activation, residual and projection.

// The sums of one tile and one panel, before the epilogue. They may reach outside the image.
struct Patch {
  static constexpr int kSide = 12;
  Vec sums[kSide][kSide][kPanelVectors];
  Index sample, top, left, height, width;
};

struct Panel {
  Index first, count;  // output channels
  T* projected;        // where this panel's share of the projection goes
  bool follows;        // whether an earlier panel's share is there already
};

template <int kVectors, bool kWhole>
void write_patch(const Conv<T>& p, const Panel& panel, const Patch& patch) {
  const VecRamp ramp(p.ramp);
  const Index channel = patch.sample * p.outputs + panel.first, outputs = p.outputs;
  Vec scale[kVectors], bias[kVectors], projection[kVectors];
  Index left[kVectors];
  UNROLL for (int v = 0; v < kVectors; ++v) {
    const Index at = v * kLanes;
    left[v] = kWhole || v + 1 < kVectors ? kLanes : panel.count - at;
    scale[v] = p.scale ? load(p.scale + channel + at, left[v]) * ramp.gain : ramp.gain;
    bias[v] = p.bias ? load(p.bias + panel.first + at, left[v]) * ramp.gain : Vec{};
    projection[v] = p.projection ? load(p.projection + channel + at, left[v]) : Vec{};
  }
  const Index pixels = p.out_height * p.out_width;
  const T* noise = p.noise.data ? p.noise.data + patch.sample * p.noise.stride : nullptr;
  const T* residual =
      p.residual.data ? p.residual.data + patch.sample * p.residual.stride + panel.first : nullptr;
  T* y = p.y ? p.y + patch.sample * pixels * outputs + panel.first : nullptr;
  T* projected = panel.projected ? panel.projected + patch.sample * pixels : nullptr;

  const bool follows = panel.follows;
  const Index top = patch.top, first = patch.left, width = p.out_width;
  const Index rows = std::min(patch.height, p.out_height - top);
  const Index columns = std::min(patch.width, width - first);
  for (Index i = std::max<Index>(0, -top); i < rows; ++i) {
    const Index row = (top + i) * width + first;
    for (Index j = std::max<Index>(0, -first); j < columns; ++j) {
      const Index pixel = row + j;
      const Vec grain = splat(noise ? noise[pixel] : 0);
      Vec dot = {};
      UNROLL for (int v = 0; v < kVectors; ++v) {
        const Index at = pixel * outputs + v * kLanes;
        Vec value = ramp.after_gain(patch.sums[i][j][v] * scale[v] + (grain * ramp.gain + bias[v]));
        if (residual) value += load(residual + at, left[v]);
        if (y) store(y + at, value, left[v]);
        dot += value * projection[v];
      }
      if (projected)
        projected[pixel] = sum_lanes<VECTOR_BYTES>(dot) + (follows ? projected[pixel] : 0);
    }
  }
}

template <int kMost = kPanelVectors>
auto patch_writer_for(Index channels) {
  if constexpr (kMost > 1)
    if (channels <= (kMost - 1) * kLanes) return patch_writer_for<kMost - 1>(channels);
  return channels == kMost * kLanes ? &write_patch<kMost, true> : &write_patch<kMost, false>;
}
