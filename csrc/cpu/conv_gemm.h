// The matrix product at the heart of the convolution: [tiles, inputs] x [inputs, a panel].

constexpr int kPanelVectors = VECTOR_REGISTERS / 8;
constexpr Index kPanel = kPanelVectors * kLanes;  // output channels computed together
constexpr Index kRows = 6;                        // with kPanelVectors, 3/4 of the registers

// Memory that the transforms will soon touch. They would wait for it, but the product leaves the
// memory bus idle, so it fetches a few lines with each register tile.
class Lookahead {
 public:
  void clear() { spans.clear(), next = 0, lines = 0; }

  void add(const T* begin, Index size) {
    spans.push_back({begin, 0, size});
    lines += ceil_div(size, kLine);
  }

  // Each of `calls` takes one piece, and a span's last piece may be short.
  void spread_over(Index calls, Index steps) {
    const Index pieces = std::max<Index>(calls - spans.size(), 1);
    pace = std::min(ceil_div(lines * kLine, pieces * steps), kLine), piece = pace * steps;
  }

  // Where to start fetching, `pace` values a step; `idle` once all is done.
  INLINE const T* take(const T* idle) {
    if (next == spans.size()) return idle;
    Span& span = spans[next];
    const T* begin = span.begin + span.done;
    next += (span.done += piece) >= span.size;
    return begin;
  }

  Index pace = 0;

 private:
  struct Span {
    const T* begin;
    Index done, size;
  };
  std::vector<Span> spans;
  std::size_t next = 0;
  Index lines = 0, piece = 0;
};

struct Product {
  Index depth, a_stride, b_stride, c_stride;
  Lookahead& lookahead;
};

// One register tile. Each step also prefetches from the lookahead, `ahead` and a's next rows.
template <int kM, int kVectors, bool kTransposed>
INLINE void multiply_tile(const Product& p, const T* a, const T* b, T* c, const T* ahead) {
  Vec sums[kM][kVectors] = {};
  const Index a_stride = p.a_stride, b_stride = p.b_stride, pace = p.lookahead.pace;
  const T* later = p.lookahead.take(b);
  for (Index k = 0; k < p.depth; ++k, b += b_stride) {
    Vec weights[kVectors];
    UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = load(b + v * kLanes);
    prefetch(later, k * pace);
    if (kVectors > 1) {
      prefetch(ahead, k * kLine);
      prefetch(a, kTransposed ? k * a_stride + kLine : kRows * (a_stride + k));
    }
    UNROLL for (int m = 0; m < kM; ++m) {
      const Vec value = splat(a[kTransposed ? k * a_stride + m : m * a_stride + k]);
      UNROLL for (int v = 0; v < kVectors; ++v) sums[m][v] += value * weights[v];
    }
  }
  UNROLL for (int m = 0; m < kM; ++m)
    UNROLL for (int v = 0; v < kVectors; ++v) store(c + m * p.c_stride + v * kLanes, sums[m][v]);
}

// c = a b for an even number of rows, while fetching the next `b`, which starts at `next_b`.
template <int kVectors, bool kTransposed>
void multiply_rows(const Product& p, Index rows, const T* a, const T* b, T* c, const T* next_b) {
  for (Index fetched = 0; rows > 0; rows -= kRows, fetched += kLine) {
    const T* ahead = fetched < p.b_stride ? next_b + fetched * p.depth : b;
    if (rows >= kRows) multiply_tile<kRows, kVectors, kTransposed>(p, a, b, c, ahead);
    if (rows == 4) multiply_tile<4, kVectors, kTransposed>(p, a, b, c, ahead);
    if (rows == 2) multiply_tile<2, kVectors, kTransposed>(p, a, b, c, ahead);
    a += kRows * (kTransposed ? 1 : p.a_stride), c += kRows * p.c_stride;
  }
}

// With kTransposed, `a` is stored as [depth, rows].
template <bool kTransposed, int kMost = kPanelVectors>
auto multiplier_for(Index vectors) {
  if constexpr (kMost > 1)
    if (vectors < kMost) return multiplier_for<kTransposed, kMost - 1>(vectors);
  return &multiply_rows<kMost, kTransposed>;
}
