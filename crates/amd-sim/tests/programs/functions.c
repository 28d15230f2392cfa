// Two kernels for each function of functions.h: with operands that differ between lanes, which gives vector
// instructions, and with operands that do not, which gives scalar ones where they exist.
#include "functions.h"
#include "groups.h"

#ifdef __AMDGCN__
#define KERNELS(name, result)                                                                               \
  __attribute__((amdgpu_kernel)) void vector_##name(u64 *out) {                                             \
    u32 index = __builtin_amdgcn_workgroup_id_x() * GROUP + __builtin_amdgcn_workitem_id_x();                  \
    out[index] = name##_of(index);                                                                          \
  }                                                                                                         \
  __attribute__((amdgpu_kernel)) void scalar_##name(u64 *out) {                                             \
    out[__builtin_amdgcn_workgroup_id_x()] = name##_of(__builtin_amdgcn_workgroup_id_x());                  \
  }
#else
#define KERNELS(name, result)                                                                               \
  u64 name(u32 index) { return name##_of(index); }
#endif
FUNCTIONS(KERNELS)
