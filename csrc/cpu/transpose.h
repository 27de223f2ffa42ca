// Changes of layout: between NCHW and channels-last, and of weights into the convolution's order.

template <int kFirst, std::size_t... kLane>
INLINE Vec interleave(Vec a, Vec b, std::index_sequence<kLane...>) {
  return Vec{(kLane % 2 ? b : a)[kFirst + kLane / 2]...};
}

INLINE void transpose_square(Vec* rows) {
  constexpr auto kAll = std::make_index_sequence<kLanes>();
  UNROLL for (int round = 0; 1 << round < kLanes; ++round) {
    Vec next[kLanes];
    UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = interleave<0>(rows[i], rows[i + kLanes / 2], kAll);
      next[2 * i + 1] = interleave<kLanes / 2>(rows[i], rows[i + kLanes / 2], kAll);
    }
    UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
}

// to[column * to_stride + row] = from[row * from_stride + column]
void transpose_block(T* to, Index to_stride, const T* from, Index from_stride, Index rows,
                     Index columns) {
  const auto move = [&](Index top, Index left, Index height, Index width) INLINE_LAMBDA {
    Vec square[kLanes];
    UNROLL for (int i = 0; i < kLanes; ++i)
      square[i] = i < height ? load(from + (top + i) * from_stride + left, width) : Vec{};
    transpose_square(square);
    UNROLL for (int i = 0; i < kLanes; ++i)
      if (i < width) store(to + (left + i) * to_stride + top, square[i], height);
  };
  // The side with the longer stride is the one in memory, so keep to few of its rows at a time.
  const bool along_from = from_stride >= to_stride;
  for (Index outer = 0; outer < (along_from ? rows : columns); outer += kLanes)
    for (Index inner = 0; inner < (along_from ? columns : rows); inner += kLanes) {
      const Index top = along_from ? outer : inner, left = along_from ? inner : outer;
      if (top + kLanes <= rows && left + kLanes <= columns)
        move(top, left, kLanes, kLanes);
      else
        move(top, left, rows - top, columns - left);
    }
}

// [batch, rows, columns] to [batch, columns, rows]. Blocks pass through the cache in a compact
// form, so that memory is read and written in long runs.
void transpose(T* y, const T* x, Index batch, Index rows, Index columns) {
  constexpr Index kArea = 1 << 15, kRun = 128;
  const Index height = std::min(rows, std::max(kRun, round_up(kArea / columns, kLanes)));
  const Index width = std::min(columns, round_up(kArea / height, kLanes));
  const Index down = ceil_div(rows, height), across = ceil_div(columns, width);
  parallel(batch * down * across, kGrain / (height * width), [&](Index begin, Index end) {
    const Index pitch = round_up(height, kLine) | kLine;
    const Output output(batch * rows * columns);
    T* block = scratch_for(Slot::products, width * pitch);
    for (Index job = begin; job < end; ++job) {
      const Index start = job / across / down * rows * columns;
      const Index top = job / across % down * height, left = job % across * width;
      const Index tall = std::min(height, rows - top), wide = std::min(width, columns - left);
      transpose_block(block, pitch, x + start + top * columns + left, columns, tall, wide);
      for (Index column = 0; column < wide; ++column) {
        T* to = y + start + (left + column) * rows + top;
        for (Index i = 0; i < tall; i += kLanes)
          output.write(to + i, load(block + column * pitch + i), tall - i);
      }
    }
  });
}

// The nine taps of `count` filters that lie `stride` apart, with a filter in each lane.
INLINE void load_filters(const T* from, Index stride, Index count, Vec* taps) {
  UNROLL for (int first = 0; first < 9; first += kLanes) {
    Vec square[kLanes];
    UNROLL for (int i = 0; i < kLanes; ++i)
      square[i] = i < count ? load(from + i * stride + first, 9 - first) : Vec{};
    transpose_square(square);
    UNROLL for (int i = 0; i < kLanes; ++i)
      if (first + i < 9) taps[first + i] = square[i];
  }
}

void pack_channels_last(const Packing<T>& p) {
  parallel(9, 9 * kGrain / (p.inputs * p.outputs), [&](Index begin, Index end) {
    for (Index t = begin; t < end; ++t)
      transpose_block(p.y + (p.flip ? 8 - t : t) * p.outputs, 9 * p.outputs,
                      p.weight + t * p.tap_stride, p.output_stride, p.outputs, p.inputs);
  });
}

void pack_weight(const Packing<T>& p) {
  if (p.tap_stride != 1) return pack_channels_last(p);
  constexpr Index kInputs = 64;  // a job's
  const Index vectors = ceil_div(p.outputs, kLanes);
  parallel(ceil_div(p.inputs, kInputs) * vectors, 4, [&](Index begin, Index end) {
    for (Index job = begin; job < end; ++job) {
      const Index output = job % vectors * kLanes, left = p.outputs - output;
      const Index first = job / vectors * kInputs;
      for (Index input = first; input < std::min(first + kInputs, p.inputs); ++input) {
        Vec taps[9];
        load_filters(p.weight + output * p.output_stride + input * p.input_stride, p.output_stride,
                     left, taps);
        UNROLL for (int t = 0; t < 9; ++t)
          store(p.y + (input * 9 + (p.flip ? 8 - t : t)) * p.outputs + output, taps[t], left);
      }
    }
  });
}

// The sum of squares of each of `count` 3x3 filters.
void filter_energy(T* y, const T* weight, Index count) {
  parallel(ceil_div(count, kLanes), kGrain / (9 * kLanes), [&](Index begin, Index end) {
    for (Index at = begin * kLanes; at < end * kLanes; at += kLanes) {
      Vec taps[9], sum = {};
      load_filters(weight + 9 * at, 9, count - at, taps);
      UNROLL for (int t = 0; t < 9; ++t) sum += taps[t] * taps[t];
      store(y + at, sum, count - at);
    }
  });
}
