// Compiles every kernel, in fp32 and fp64, for the instruction set that the including file names:
// INSTRUCTION_SET, VECTOR_BYTES, VECTOR_REGISTERS and, beyond the baseline, TARGET.
#include "kernels.h"

#define PRAGMA_TEXT(text) _Pragma(#text)
#define PRAGMA(text) PRAGMA_TEXT(text)
#ifdef __SANITIZE_ADDRESS__  // instrumenting the unrolled code would take many minutes
#define INLINE inline
#define INLINE_LAMBDA
#define UNROLL
#else
#define INLINE inline __attribute__((always_inline))
#define INLINE_LAMBDA __attribute__((always_inline))
#define UNROLL PRAGMA(GCC unroll 16)
#endif

#if defined(TARGET) && defined(__clang__)
PRAGMA(clang attribute push(__attribute__((target(TARGET))), apply_to = function))
#elif defined(TARGET)
PRAGMA(GCC target(TARGET))
#endif

namespace ganblot {
namespace {
namespace f32 {
using T = float;
#include "every_kernel.h"
}  // namespace f32
namespace f64 {
using T = double;
#include "every_kernel.h"
}  // namespace f64
}  // namespace

const InstructionSet INSTRUCTION_SET = {f32::kKernels, f64::kKernels};

}  // namespace ganblot

#if defined(TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif
