// Bias, leaky ReLU, gain and clamp in one pass, and the matching masked scale of a gradient.

// The gain is positive unless the slope is 1, so it can come first, folded into other factors.
struct VecRamp {
  Vec slope, gain, limit;
  bool clamps;

  explicit VecRamp(const Ramp& ramp)
      : slope(splat(T(ramp.slope))),
        gain(splat(T(ramp.gain))),
        limit(splat(T(ramp.limit))),
        clamps(std::isfinite(ramp.limit)) {}

  // Comparisons are written so that NaN stays NaN.
  INLINE Vec after_gain(Vec x) const {
    x = x < 0 ? x * slope : x;
    if (__builtin_expect(!clamps, 1)) return x;
    x = x > limit ? limit : x;
    return x < -limit ? -limit : x;
  }
};

void masked_scale(const BiasAct<T>& p) {
  parallel(p.size, kGrain, [&](Index begin, Index end) {
    const VecRamp ramp(p.ramp);
    const Output output(p.size);
    const bool flat = p.ramp.slope == 0;  // multiplying by 0 would not stop an infinite gradient
    for (Index i = begin; i < end; i += kLanes) {
      const Vec y = load(p.x + i, end - i);
      Vec grad = load(p.grad + i, end - i) * (y > 0 ? ramp.gain : ramp.gain * ramp.slope);
      if (flat) grad = y > 0 ? grad : Vec{};
      if (ramp.clamps) grad = (y < 0 ? -y : y) < ramp.limit ? grad : Vec{};
      output.write(p.y + i, grad, end - i);
    }
  });
}

void bias_act(const BiasAct<T>& p) {
  if (p.grad) return masked_scale(p);
  // Along a span the bias is constant or, when its axis is the innermost, runs with the values.
  const bool innermost = p.run == 1 && p.bias_size > 1;
  const Index span = innermost ? p.bias_size : p.bias_size > 1 ? p.run : p.size;
  // A slope of 0 must turn -inf into 0, which multiplying would not.
  const T floor = p.ramp.slope == 0 ? 0 : -std::numeric_limits<T>::infinity();
  parallel(p.size, kGrain, [&](Index begin, Index end) {
    const VecRamp ramp(p.ramp);
    const Output output(p.size);
    const Vec lowest = splat(floor);
    Index offset = begin % span, which = begin / span % p.bias_size;
    for (Index at = begin; at < end; offset = 0) {
      const Index count = std::min(span - offset, end - at);
      const Vec constant = splat(p.bias ? p.bias[which] : 0);
      const T *x = p.x + at, *bias = innermost ? p.bias + offset : nullptr;
      T* y = p.y + at;
      for (Index i = 0; i < count; i += kLanes) {
        const Vec sum = load(x + i, count - i) + (bias ? load(bias + i, count - i) : constant);
        output.write(y + i, ramp.after_gain((sum < lowest ? lowest : sum) * ramp.gain), count - i);
      }
      at += count;
      if (++which == p.bias_size) which = 0;
    }
  });
}
