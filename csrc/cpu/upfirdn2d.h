// Polyphase upfirdn2d with a channel in each lane. NCHW planes are transposed into that form a
// band at a time. Images with few channels go to upfirdn2d_rows.h.

// Along one axis, the taps of an output that meet a sample: `count` of them, `up` apart.
struct Reach {
  Index tap, sample, count;

  Reach(Index output, Index up, Index down, Index pad, Index taps, Index samples) {
    const Index start = output * down - pad;
    sample = start <= 0 ? 0 : up == 1 ? start : ceil_div(start, up);
    tap = sample * up - start;
    count = tap < taps ? std::clamp<Index>(samples - sample, 0, ceil_div(taps - tap, up)) : 0;
    if (count == 0) tap = sample = 0;
  }
};

class ChannelFilter {
 public:
  explicit ChannelFilter(const Upfirdn2d<T>& p) : p(p) {
    for (Index y = 0; y < p.out_height; ++y)
      rows.emplace_back(y, p.up_y, p.down_y, p.pad_y, p.taps_height, p.in_height);
    for (Index phase = 0; phase < std::min(p.up_x, p.out_width); ++phase)
      for (Index x = phase; x < p.out_width; x += p.up_x) {
        const Reach reach(x, p.up_x, p.down_x, p.pad_x, p.taps_width, p.in_width);
        if (x > phase && reach.count && runs.back().reach.tap == reach.tap &&
            runs.back().reach.count == reach.count)
          ++runs.back().pixels;
        else
          runs.push_back({x, 1, reach});
      }
  }

  // Output row `y`, from channels-last input that starts at row `top`.
  void filter_row(const Output& output, T* to, const T* from, Index top, Index y,
                  Index depth) const {
    const Reach& row = rows[y];
    if (row.count == 0) return void(std::fill_n(to, p.out_width * depth, T(0)));
    const Index new_rows = p.depth > 1 && y > 0 ? row.sample - rows[y - 1].sample : 0;
    for (const Run& run : runs) {
      const Sum sum = {p.taps + row.tap * p.taps_width + run.reach.tap, row.count, run.reach.count,
                       depth, output};
      const T* x = from + ((row.sample - top) * p.in_width + run.reach.sample) * depth;
      T* out = to + run.first * depth;
      const Index in_step = p.down_x * depth, out_step = p.up_x * depth;
      const Index wide = depth - depth % (kTogether * kLanes);
      // The taps hop between rows, which the processor's own prefetcher does not follow.
      const auto fetch_ahead = [&](Index first, Index pixels) INLINE_LAMBDA {
        for (Index r = std::max<Index>(row.count - new_rows, 0); r < row.count; ++r)
          for (Index at = first * in_step; at < (first + pixels) * in_step; at += kLine)
            prefetch(x, r * p.in_width * depth + at + kAhead);
      };
      for (Index i = 0; wide && i < run.pixels; ++i) {
        fetch_ahead(i, 1);
        for (Index c = 0; c < wide; c += kTogether * kLanes)
          add_up<kTogether>(sum, out + i * out_step + c, kLanes, x + i * in_step + c, kLanes,
                            kLanes);
      }
      for (Index i = 0; wide < depth && i < run.pixels;) {
        const bool several = i + kTogether <= run.pixels;
        if (several && !wide) fetch_ahead(i, kTogether);
        for (Index c = wide; c < depth; c += kLanes) {
          T* target = out + i * out_step + c;
          const T* source = x + i * in_step + c;
          if (!several)
            add_up<1>(sum, target, 0, source, 0, depth - c);
          else if (c + kLanes <= depth)
            add_up<kTogether>(sum, target, out_step, source, in_step, kLanes);
          else
            add_up<kTogether>(sum, target, out_step, source, in_step, depth - c);
        }
        i += several ? kTogether : 1;
      }
    }
  }

  // The input rows [first, last) that output rows [begin, end) read.
  std::pair<Index, Index> rows_under(Index begin, Index end) const {
    Index first = p.in_height, last = 0;
    for (Index y = begin; y < end; ++y)
      if (rows[y].count)
        first = std::min(first, rows[y].sample), last = rows[y].sample + rows[y].count;
    return {std::min(first, last), last};
  }

 private:
  static constexpr int kTogether = 4;
  static constexpr Index kAhead = 64 * kLine;

  // Outputs `up` apart that use the same taps.
  struct Run {
    Index first, pixels;
    Reach reach;
  };
  struct Sum {
    const T* taps;
    Index rows, columns, depth;
    const Output& output;
  };

  const Upfirdn2d<T>& p;
  std::vector<Reach> rows;
  std::vector<Run> runs;

  template <int kCount>
  INLINE void add_up(const Sum& sum, T* to, Index to_step, const T* from, Index from_step,
                     Index lanes) const {
    Vec sums[kCount] = {};
    const T* taps = sum.taps;
    for (Index i = 0; i < sum.rows; ++i)
      for (Index j = 0; j < sum.columns; ++j) {
        const Vec tap = splat(taps[i * p.up_y * p.taps_width + j * p.up_x]);
        const T* x = from + (i * p.in_width + j) * sum.depth;
        UNROLL for (int k = 0; k < kCount; ++k) sums[k] += load(x + k * from_step, lanes) * tap;
      }
    UNROLL for (int k = 0; k < kCount; ++k) sum.output.write(to + k * to_step, sums[k], lanes);
  }
};

void upfirdn2d_planes(const Upfirdn2d<T>& p) {
  constexpr Index kBandBytes = 256 << 10;
  const ChannelFilter filter(p);
  const Index in_size = p.in_height * p.in_width, out_size = p.out_height * p.out_width;
  const Index row_pixels = p.out_width + in_size / p.out_height;
  // Small planes take several vectors at once, to spread the cost of finding the taps.
  const Index depth = row_pixels <= 128 ? 4 * kLanes : kLanes;
  const Index band = std::min(std::max<Index>(kBandBytes / (row_pixels * depth * sizeof(T)),
                                              2 * p.taps_height), p.out_height);
  const Index bands = ceil_div(p.out_height, band), jobs = ceil_div(p.planes, depth) * bands;
  parallel(jobs, kGrain / (band * row_pixels * depth), [&](Index begin, Index end) {
    for (Index job = begin; job < end; ++job) {
      const Index plane = job / bands * depth, planes = std::min(depth, p.planes - plane);
      const Index first = job % bands * band, count = std::min(band, p.out_height - first);
      const auto [top, bottom] = filter.rows_under(first, first + count);
      const Index lanes = round_up(planes, kLanes), pixels = (bottom - top) * p.in_width;
      T* inputs = scratch_for(Slot::inputs, pixels * lanes);
      T* outputs = scratch_for(Slot::products, count * p.out_width * lanes);
      if (lanes > planes) std::fill_n(inputs, pixels * lanes, T(0));
      transpose_block(inputs, lanes, p.x + plane * in_size + top * p.in_width, in_size, planes,
                      pixels);
      for (Index y = 0; y < count; ++y)
        filter.filter_row(Output(0), outputs + y * p.out_width * lanes, inputs, top, first + y,
                          lanes);
      transpose_block(p.y + plane * out_size + first * p.out_width, out_size, outputs, lanes,
                      count * p.out_width, planes);
    }
  });
}

void upfirdn2d(const Upfirdn2d<T>& p) {
  if (p.depth == 1 && p.planes >= kLanes) return upfirdn2d_planes(p);
  if (p.depth < kLanes) return upfirdn2d_rows(p);
  const ChannelFilter filter(p);
  const Index row_size = p.out_width * p.depth, in_size = p.in_height * p.in_width * p.depth;
  parallel(p.planes * p.out_height, kGrain / row_size, [&](Index begin, Index end) {
    const Output output(p.planes * p.out_height * row_size);
    for (Index row = begin; row < end; ++row)
      filter.filter_row(output, p.y + row * row_size, p.x + row / p.out_height * in_size, 0,
                        row % p.out_height, p.depth);
  });
}
