// Moving values between memory and fp32 registers: one at a time, or in aligned 16-byte packs.
#pragma once

#include <cstring>
#include <type_traits>

#include "launch.cuh"

namespace ganblot::gpu {

template <class T>
constexpr int kPack = 16 / sizeof(T);

template <class... Pointers>
bool aligned(Pointers... pointers) {
  return (reinterpret_cast<std::uintptr_t>(pointers) | ...) % 16 == 0;
}

DEVICE uint4 load_pack(const void* from, bool inside) {
  return inside ? *static_cast<const uint4*>(from) : uint4{};
}

template <class T, int N>
DEVICE void widen(float (&to)[N], const void* bits) {
  T values[N];
  memcpy(static_cast<void*>(values), bits, sizeof values);
  UNROLL for (int i = 0; i < N; ++i) to[i] = float(values[i]);
}

// Unless `inside`, reads nothing and gives zeros.
template <class T, int V>
DEVICE void load(float (&to)[V], const void* base, Index at, bool inside = true) {
  const T* from = static_cast<const T*>(base) + at;
  if constexpr (V == 1) {
    to[0] = inside ? float(*from) : 0;
  } else {
    uint4 packs[V / kPack<T>];
    UNROLL for (int i = 0; i < V / kPack<T>; ++i) packs[i] = load_pack(from + i * kPack<T>, inside);
    widen<T>(to, packs);
  }
}

// N values from any `at`, cut out of the whole packs around them. Packs outside [0, size) give
// zeros, as does every value i whose bit i of `wanted` is clear.
template <class T, int N>
DEVICE void load_run(float (&to)[N], const T* base, Index at, Index size, unsigned wanted) {
  constexpr int V = kPack<T>, kPacks = (N + 2 * V - 2) / V, kPerWord = V / 4;
  const int skip = int(at & (V - 1));
  unsigned words[4 * kPacks + 3] = {};
  UNROLL for (int i = 0; i < kPacks; ++i) {
    const Index first = at - skip + i * V;
    const uint4 pack = load_pack(base + first, i * V < skip + N && std::uint64_t(first) < size);
    memcpy(words + 4 * i, &pack, sizeof pack);
  }
  // Shift in fixed steps: a register cannot be picked by an index known only at run time.
  UNROLL for (int step = 2; step > 0; --step)
    UNROLL for (int i = 0; i < 4 * kPacks; ++i)
      words[i] = skip & step * kPerWord ? words[i + step] : words[i];
  UNROLL for (int i = 0; i * kPerWord < N; ++i) {
    const unsigned bits = wanted >> i * kPerWord;
    if constexpr (kPerWord == 1)
      words[i] = bits & 1 ? words[i] : 0;
    else
      words[i] = __funnelshift_r(words[i], words[i + 1], skip % 2 * 16) &
                 ((bits & 1) * 0xFFFFu | (bits & 2) * 0x7FFF8000u);
  }
  widen<T>(to, words);
}

template <class T, int V>
DEVICE void store(void* base, Index at, const float (&from)[V]) {
  T* to = static_cast<T*>(base) + at;
  if constexpr (V == 1) {
    *to = T(from[0]);
  } else {
    const auto word = [&](int i) {
      if constexpr (std::is_same_v<T, float>)
        return from[i];
      else if constexpr (std::is_same_v<T, __half>)
        return __floats2half2_rn(from[2 * i], from[2 * i + 1]);
      else
        return __floats2bfloat162_rn(from[2 * i], from[2 * i + 1]);
    };
    const decltype(word(0)) words[] = {word(0), word(1), word(2), word(3)};
    uint4 pack;
    memcpy(&pack, words, sizeof pack);
    *reinterpret_cast<uint4*>(to) = pack;
  }
}

}  // namespace ganblot::gpu
