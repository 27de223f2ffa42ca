#ifdef __x86_64__
#define INSTRUCTION_SET avx512
#define VECTOR_BYTES 64
#define VECTOR_REGISTERS 32
#define TARGET "avx512f,avx512dq,avx512bw,avx512vl,avx2,fma"
#include "instruction_set.h"
#endif
