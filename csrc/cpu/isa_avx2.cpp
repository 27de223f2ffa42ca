#ifdef __x86_64__
#define INSTRUCTION_SET avx2
#define VECTOR_BYTES 32
#define VECTOR_REGISTERS 16
#define TARGET "avx2,fma"
#include "instruction_set.h"
#endif
