// The fast algorithms. Along one axis each turns kReads pixels into kInputs values and 3 taps
// into kWeights, multiplies them in kProducts pairs, and turns the products into output pixels.
// Product p takes the input kInputOf[p] and the weight min(p, kWeights - 1). Tiles lie
// kInputStep input pixels apart, and span kStep pixels of the smaller image.

struct Tile {
  Index sample, row, column;
  bool ends_row, ends_column;
};

// Applies a 1-D map along both axes of a square.
template <int kIn, int kOut, void (*kMap)(const Vec*, Vec*), class Read, class Write>
INLINE void map_square(const Read& read, const Write& write) {
  Vec half[kOut][kIn], in[kIn], out[kOut];
  UNROLL for (int i = 0; i < kIn; ++i) {
    UNROLL for (int j = 0; j < kIn; ++j) in[j] = read(i, j);
    kMap(in, out);
    UNROLL for (int j = 0; j < kOut; ++j) half[j][i] = out[j];
  }
  UNROLL for (int j = 0; j < kOut; ++j) {
    kMap(half[j], out);
    UNROLL for (int i = 0; i < kOut; ++i) write(i, j, out[i]);
  }
}

// The transpose of a linear map from kIn values to kOut. The compiler works out its factors.
template <int kIn, int kOut, void (*kMap)(const Vec*, Vec*)>
INLINE void adjoint(const Vec* in, Vec* out) {
  UNROLL for (int i = 0; i < kIn; ++i) {
    Vec unit[kIn] = {}, factors[kOut];
    unit[i] = splat(1);
    kMap(unit, factors);
    out[i] = splat(T(-0.0));
    UNROLL for (int j = 0; j < kOut; ++j)
      if (factors[j][0] != 0) out[i] += factors[j] * in[j];
  }
}

struct Images {
  Samples<T> samples;
  Index height, width, channels;
};

// A grid of tiles, each of which covers `side` pixels every `step` from an origin.
struct Grid {
  Index rows, columns, step, side, top, left;
};

// Has the pixels under `count` tiles fetched.
void look_ahead(Lookahead& lookahead, const Images& images, const Grid& grid, Index first,
                Index count) {
  for (Index run; images.samples.data && count > 0; first += run, count -= run) {
    const Index row = first / grid.columns, column = first % grid.columns;
    run = std::min(count, grid.columns - column);
    const Index top = row % grid.rows * grid.step + grid.top, left = column * grid.step + grid.left;
    const Index from = std::max<Index>(left, 0), bottom = std::min(top + grid.side, images.height);
    const Index pixels = std::min(left + (run - 1) * grid.step + grid.side, images.width) - from;
    const T* image = images.samples.data + row / grid.rows * images.samples.stride;
    for (Index y = std::max<Index>(top, 0); pixels > 0 && y < bottom; ++y)
      lookahead.add(image + (y * images.width + from) * images.channels, pixels * images.channels);
  }
}

// Maps the square at (top, left), which is zero outside the image, into planes `plane` apart.
// Takes `count` channels from `first` on, times their `styles` [batch, channels] if there are any.
template <int kIn, int kOut, void (*kMap)(const Vec*, Vec*)>
INLINE void transform_tile(const Images& images, Index sample, Index top, Index left, Index first,
                           Index count, const T* styles, T* to, Index plane) {
  const Index height = images.height, width = images.width, channels = images.channels;
  const bool inside = top >= 0 && left >= 0 && top + kIn <= height && left + kIn <= width;
  const T* image = images.samples.data + sample * images.samples.stride + first;
  for (Index c = 0; c < count; c += kLanes) {
    const Vec style = styles ? load(styles + sample * channels + first + c, count - c) : splat(1);
    const Index corner = (top * width + left) * channels + c;
    const auto write = [&](int i, int j, Vec value) INLINE_LAMBDA {
      store(to + (i * kOut + j) * plane + c, value);
    };
    if (inside && c + kLanes <= count) {
      map_square<kIn, kOut, kMap>(
          [&](int i, int j) INLINE_LAMBDA {
            return load(image + corner + (i * width + j) * channels) * style;
          },
          write);
    } else {
      map_square<kIn, kOut, kMap>(
          [&](int i, int j) INLINE_LAMBDA {
            if (top + i < 0 || top + i >= height || left + j < 0 || left + j >= width) return Vec{};
            return load(image + (corner + (i * width + j) * channels), count - c) * style;
          },
          write);
    }
  }
}

// Winograd's F(4x4, 3x3) on the points 0, 1, -1, 2, -2 and infinity: 36 products in place of 144.
struct Winograd4 {
  static constexpr int kStep = 4, kInputStep = 4, kReads = 6, kWeights = 6;

  static INLINE void inputs(const Vec* x, Vec* out) {
    const Vec even1 = x[4] - T(4) * x[2], odd1 = x[3] - T(4) * x[1];
    const Vec even2 = x[4] - x[2], odd2 = x[3] - x[1];
    out[0] = even2 + T(4) * (x[0] - x[2]);
    out[1] = even1 + odd1;
    out[2] = even1 - odd1;
    out[3] = even2 + T(2) * odd2;
    out[4] = even2 - T(2) * odd2;
    out[5] = x[5] - x[3] - T(4) * odd2;
  }

  static INLINE void weights(const Vec* w, Vec* out) {
    const Vec even1 = (w[0] + w[2]) * T(-1. / 6), even2 = w[0] * T(1. / 24) + w[2] * T(1. / 6);
    out[0] = w[0] * T(0.25);
    out[1] = even1 - w[1] * T(1. / 6);
    out[2] = even1 + w[1] * T(1. / 6);
    out[3] = even2 + w[1] * T(1. / 12);
    out[4] = even2 - w[1] * T(1. / 12);
    out[5] = w[2];
  }

  static INLINE void outputs(const Vec* m, Vec* out) {
    const Vec even1 = m[1] + m[2], odd1 = m[1] - m[2], even2 = m[3] + m[4], odd2 = m[3] - m[4];
    out[0] = m[0] + even1 + even2;
    out[1] = odd1 + T(2) * odd2;
    out[2] = even1 + T(4) * even2;
    out[3] = odd1 + T(8) * odd2 + m[5];
  }
};

// F(6x6, 3x3), with the points 1/2 and -1/2 too: 64 products in place of 324.
struct Winograd6 {
  static constexpr int kStep = 6, kInputStep = 6, kReads = 8, kWeights = 8;

  static INLINE void inputs(const Vec* x, Vec* out) {
    const Vec even[3] = {x[6] + x[2] - T(4.25) * x[4], x[6] + T(0.25) * x[2] - T(1.25) * x[4],
                         x[6] + T(4) * x[2] - T(5) * x[4]};
    const Vec odd[3] = {x[1] + x[5] - T(4.25) * x[3], T(0.5) * x[1] - T(2.5) * x[3] + T(2) * x[5],
                        T(2) * x[1] - T(2.5) * x[3] + T(0.5) * x[5]};
    out[0] = x[0] - x[6] + T(5.25) * (x[4] - x[2]);
    UNROLL for (int i = 0; i < 3; ++i)
      out[2 * i + 1] = even[i] + odd[i], out[2 * i + 2] = even[i] - odd[i];
    out[7] = x[7] - x[1] + T(5.25) * (x[3] - x[5]);
  }

  static INLINE void weights(const Vec* w, Vec* out) {
    constexpr T kPoints[3] = {1, 2, 0.5}, kFactors[3] = {T(-2. / 9), T(1. / 90), T(32. / 45)};
    out[0] = w[0];
    UNROLL for (int i = 0; i < 3; ++i) {
      const Vec even = w[0] + kPoints[i] * kPoints[i] * w[2], odd = kPoints[i] * w[1];
      out[2 * i + 1] = (even + odd) * kFactors[i], out[2 * i + 2] = (even - odd) * kFactors[i];
    }
    out[7] = w[2];
  }

  static INLINE void outputs(const Vec* m, Vec* out) {
    const Vec even[3] = {m[1] + m[2], m[3] + m[4], m[5] + m[6]};
    const Vec odd[3] = {m[1] - m[2], m[3] - m[4], m[5] - m[6]};
    UNROLL for (int i = 0; i < 6; ++i) {
      const Vec* pairs = i % 2 ? odd : even;
      out[i] = pairs[0] + T(1 << i) * pairs[1] + T(1. / (1 << i)) * pairs[2];
    }
    out[0] += m[0], out[5] += m[7];
  }
};

// A convolution whose output tiles do not overlap: either of the above, or Downsampling.
template <class Winograd>
struct Plain : Winograd {
  using Winograd::kStep;
  static constexpr int kInputs = Winograd::kReads, kProducts = kInputs;
  static constexpr int kInputOf[] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
  static constexpr bool kOverlaps = false;

  static Index carry_size(Index) { return 0; }

  static void finish(const Conv<T>&, const Tile& tile, const Vec* products, Index vectors, Vec*,
                     Patch& patch) {
    for (Index v = 0; v < vectors; ++v)
      map_square<kProducts, kStep, Winograd::outputs>(
          [&](int i, int j) INLINE_LAMBDA { return products[(i * kProducts + j) * vectors + v]; },
          [&](int i, int j, Vec sum) INLINE_LAMBDA { patch.sums[i][j][v] = sum; });
    patch.top = kStep * tile.row, patch.left = kStep * tile.column;
    patch.height = patch.width = kStep;
  }
};

// The stride-2 transposed convolution with its blur: 81 products in place of 144. Along an axis the
// odd outputs are 4 pixels times the middle tap. The even ones are the product of two polynomials,
// 4 pixels and the 2 outer taps, found by Toom-Cook on the points 0, infinity, 1, -1 and 2. The 9
// outputs blur into 12, whose last 4 are carried into the next tile, so no tile is spent on a halo.
struct Upsampling {
  static constexpr int kStep = 4, kInputStep = 4, kReads = 4;
  static constexpr int kInputs = 7, kWeights = 6, kProducts = 9;
  static constexpr int kInputOf[kProducts] = {0, 3, 4, 5, 6, 0, 1, 2, 3};
  static constexpr bool kOverlaps = true;

  static INLINE void inputs(const Vec* x, Vec* out) {
    const Vec even = x[0] + x[2], odd = x[1] + x[3];
    UNROLL for (int i = 0; i < 4; ++i) out[i] = x[i];
    out[4] = even + odd;
    out[5] = even - odd;
    out[6] = x[0] + T(2) * (x[1] + T(2) * (x[2] + T(2) * x[3]));
  }

  // The taps are for correlation, so w[2] is the polynomial's constant term.
  static INLINE void weights(const Vec* w, Vec* out) {
    out[0] = w[2];
    out[1] = w[0];
    out[2] = (w[2] + w[0]) * T(0.5);
    out[3] = (w[2] - w[0]) * T(0.5);
    out[4] = (w[2] + T(2) * w[0]) * T(1. / 6);
    out[5] = w[1];
  }

  static INLINE void interpolate(const Vec* m, Vec* out) {
    const Vec second = (m[2] + m[3]) - (m[0] + m[1]), odd = m[2] - m[3];
    const Vec third = m[4] - (m[0] + T(2) * odd + T(4) * second + T(16) * m[1]) * T(1. / 6);
    const Vec sharp[9] = {m[0], m[5], odd - third, m[6], second, m[7], third, m[8], m[1]};
    UNROLL for (int i = 0; i < 9; ++i) out[i] = sharp[i];
  }

  static INLINE void outputs(const Vec* m, const T* blur, Vec* out) {
    Vec sharp[9];
    interpolate(m, sharp);
    UNROLL for (int i = 0; i < 12; ++i) {
      const int first = i < 9 ? 0 : i - 8;
      out[i] = sharp[i - first] * blur[first];
      UNROLL for (int t = 1; t < 4; ++t)
        if (t > first && t <= i) out[i] += sharp[i - t] * blur[t];
    }
  }

  static INLINE void exchange(Vec* out, Vec* carry, bool continues) {
    UNROLL for (int i = 0; i < 4; ++i) {
      if (continues) out[i] += carry[i];
      carry[i] = out[8 + i];
    }
  }

  // Per vector of channels: 4 values for each row of products, and 4 for each output column.
  static Index carry_size(Index tile_columns) { return 4 * (9 + 8 * tile_columns + 4); }

  static void finish(const Conv<T>& p, const Tile& tile, const Vec* products, Index vectors,
                     Vec* carries, Patch& patch) {
    const T across[4] = {p.blur_x[0], p.blur_x[1], p.blur_x[2], p.blur_x[3]};
    const T down[4] = {p.blur_y[0], p.blur_y[1], p.blur_y[2], p.blur_y[3]};
    const bool has_left = tile.column > 0, has_above = tile.row > 0;
    const int width = tile.ends_row ? 12 : 8, height = tile.ends_column ? 12 : 8;
    Vec* above = carries + 4 * (9 + 8 * tile.column) * vectors;
    for (Index v = 0; v < vectors; ++v) {
      Vec half[12][9], in[9], out[12];
      for (int i = 0; i < 9; ++i) {
        UNROLL for (int j = 0; j < 9; ++j) in[j] = products[(i * 9 + j) * vectors + v];
        outputs(in, across, out);
        exchange(out, carries + 4 * (v * 9 + i), has_left);
        UNROLL for (int j = 0; j < 12; ++j)
          if (j < 8 || width > 8) half[j][i] = out[j];
      }
      for (int j = 0; j < width; ++j) {
        outputs(half[j], down, out);
        exchange(out, above + 4 * (v * width + j), has_above);
        UNROLL for (int i = 0; i < 12; ++i)
          if (i < 8 || height > 8) patch.sums[i][j][v] = out[i];
      }
    }
    patch.top = 8 * tile.row - p.origin_y, patch.left = 8 * tile.column - p.origin_x;
    patch.height = height, patch.width = width;
  }
};

// The stride-2 convolution is the adjoint of the transposed one, and saves as many products.
struct Downsampling {
  static constexpr int kStep = 4, kInputStep = 8, kReads = 9, kWeights = 6;

  static INLINE void inputs(const Vec* x, Vec* out) {
    adjoint<9, 9, Upsampling::interpolate>(x, out);
  }

  static INLINE void weights(const Vec* w, Vec* out) {
    const Vec reversed[3] = {w[2], w[1], w[0]};
    Upsampling::weights(reversed, out);
  }

  static INLINE void input_of_each_product(const Vec* x, Vec* out) {
    Vec values[Upsampling::kInputs];
    Upsampling::inputs(x, values);
    UNROLL for (int i = 0; i < 9; ++i) out[i] = values[Upsampling::kInputOf[i]];
  }

  static INLINE void outputs(const Vec* m, Vec* out) {
    adjoint<4, 9, input_of_each_product>(m, out);
  }
};
