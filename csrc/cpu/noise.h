// Counter-based Gaussian noise, bit for bit as in ganblot_fast/ops/noise.py.

INLINE std::uint32_t mix(std::uint32_t word) {
  word = (word ^ word >> 16) * 0x45D9F3Bu;
  word = (word ^ word >> 16) * 0x45D9F3Bu;
  return word ^ word >> 16;
}

void keyed_noise(const Noise& p) {
  parallel(p.batch * p.height, kGrain / p.width, [&](Index begin, Index end) {
    std::uint16_t* picks = scratch_for<std::uint16_t>(Slot::products, p.width);
    for (Index row = begin; row < end; ++row) {
      const std::int64_t* key = p.keys + row / p.height * 2;
      const auto first = std::uint32_t(key[0]), second = std::uint32_t(key[1]);
      const auto width = std::uint32_t(p.width), y = std::uint32_t(row % p.height << 16);
      for (std::uint32_t x = 0; x < width; ++x)
        picks[x] = mix(mix(mix(y | x) ^ first) ^ second) >> 16;
      for (Index x = 0; x < p.width; ++x) p.y[row * p.width + x] = p.quantiles[picks[x]];
    }
  });
}
