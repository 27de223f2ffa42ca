// Polyphase upfirdn2d with vectors along the rows. Input rows are staged with their padding, and
// sorted by `down` phase. Each `up` phase of an output row is then a weighted sum of runs.

void copy_pixels(T* __restrict to, Index to_step, const T* __restrict from, Index from_step,
                 Index count, Index depth) {
  if (to_step == 1 && from_step == 1) {
    std::memcpy(to, from, count * depth * sizeof(T));
  } else if (depth == 1 && to_step == 1 && from_step == 2) {  // a constant step vectorises
    for (Index i = 0; i < count; ++i) to[i] = from[2 * i];
  } else if (depth == 1) {
    for (Index i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  } else {
    for (Index i = 0; i < count; ++i, to += to_step * depth, from += from_step * depth)
      for (Index c = 0; c < depth; c += kLanes) store(to + c, load(from + c, depth - c), depth - c);
  }
}

struct Term {
  const T* values;
  T factor;
};

constexpr Index kTermBlock = 4 * kLanes;  // terms are read in whole blocks

void weighted_sum(T* to, Index size, const Term* terms, const Term* end) {
  for (Index i = 0; i < size; i += kTermBlock) {
    Vec sums[4] = {};
    for (const Term* term = terms; term != end; ++term)
      UNROLL for (int v = 0; v < 4; ++v)
        sums[v] += load(term->values + i + v * kLanes) * term->factor;
    UNROLL for (int v = 0; v < 4; ++v)
      if (const Index at = i + v * kLanes; at < size) store(to + at, sums[v], size - at);
  }
}

void upfirdn2d_rows(const Upfirdn2d<T>& p) {
  const Index phases = std::min(p.up_x, p.out_width), phase_width = ceil_div(p.out_width, p.up_x);
  const Index first_x = floor_div(-p.pad_x, p.up_x);
  const Index run = phase_width + 1 + ceil_div(p.taps_width, p.down_x);  // pixels a `down` phase
  const Index staged_size = round_up(p.down_x * run * p.depth + kTermBlock, kLine);

  // For each `up` phase, the taps that meet a sample, and where that sample is staged.
  struct Column {
    Index tap, offset;
  };
  std::vector<std::vector<Column>> columns(phases);
  for (Index phase = 0; phase < phases; ++phase)
    for (Index tap = 0; tap < p.taps_width; ++tap)
      if (const Index at = phase * p.down_x + tap - p.pad_x; at % p.up_x == 0) {
        const Index x = at / p.up_x - first_x;
        columns[phase].push_back({tap, (x % p.down_x * run + x / p.down_x) * p.depth});
      }
  // For each `down` phase, the part of its run that lies in the image.
  struct Inside {
    Index to, from, count;
  };
  std::vector<Inside> insides;
  for (Index phase = 0; phase < p.down_x; ++phase) {
    const Index x = first_x + phase, skip = std::max<Index>(0, -floor_div(x, p.down_x));
    const Index count = std::min(run, floor_div(p.in_width - 1 - x, p.down_x) + 1) - skip;
    if (count > 0) insides.push_back({phase * run + skip, x + skip * p.down_x, count});
  }

  const Index row_size = p.out_width * p.depth;
  parallel(p.planes * p.out_height, kGrain / row_size, [&](Index begin, Index end) {
    Index ring = 1;  // a power of two, to find a row's slot without dividing
    while (ring < p.taps_height) ring *= 2;
    T* staged = scratch_for(Slot::inputs, ring * staged_size);
    T* phase_row = scratch_for(Slot::products, phase_width * p.depth);
    std::fill_n(staged, ring * staged_size, T(0));
    std::vector<Index> held(ring, -1);
    std::vector<Term> terms(p.taps_height * p.taps_width);

    Index plane = begin / p.out_height, y = begin % p.out_height;
    for (Index row = begin; row < end; ++row) {
      const Index top = y * p.down_y - p.pad_y;
      const Index first_y = top <= 0 ? 0 : p.up_y == 1 ? top : ceil_div(top, p.up_y);
      for (Index phase = 0; phase < phases; ++phase) {
        Term* last = terms.data();
        for (Index in_y = first_y, tap = in_y * p.up_y - top;
             in_y < p.in_height && tap < p.taps_height; ++in_y, tap += p.up_y) {
          const Index in_row = plane * p.in_height + in_y, slot = in_row & (ring - 1);
          T* values = staged + slot * staged_size;
          if (held[slot] != in_row)
            for (const Inside& part : insides)
              copy_pixels(values + part.to * p.depth, 1,
                          p.x + (in_row * p.in_width + part.from) * p.depth, p.down_x, part.count,
                          p.depth);
          held[slot] = in_row;
          for (const Column& column : columns[phase])
            *last++ = {values + column.offset, p.taps[tap * p.taps_width + column.tap]};
        }
        T* out = p.y + row * row_size + phase * p.depth;
        const Index count = phase_width - ((phase_width - 1) * p.up_x + phase >= p.out_width);
        weighted_sum(p.up_x == 1 ? out : phase_row, count * p.depth, terms.data(), last);
        if (p.up_x != 1) copy_pixels(out, p.up_x, phase_row, 1, count, p.depth);
      }
      if (++y == p.out_height) y = 0, ++plane;
    }
  });
}
