// Lets one C source be a kernel on NVIDIA, on AMD and on the host, where it runs as a single thread.
#if defined(__NVPTX__)
#define KERNEL __attribute__((nvptx_kernel)) void
#define THREAD(axis) __nvvm_read_ptx_sreg_tid_##axis()
#define BLOCK(axis) __nvvm_read_ptx_sreg_ctaid_##axis()
#define THREADS(axis) __nvvm_read_ptx_sreg_ntid_##axis()
#define BLOCKS(axis) __nvvm_read_ptx_sreg_nctaid_##axis()
#define BARRIER() __syncthreads()
#elif defined(__AMDGPU__)
#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void
#define THREAD(axis) __builtin_amdgcn_workitem_id_##axis()
#define BLOCK(axis) __builtin_amdgcn_workgroup_id_##axis()
#define THREADS(axis) __builtin_amdgcn_workgroup_size_##axis()
#define BLOCKS(axis) (__builtin_amdgcn_grid_size_##axis() / THREADS(axis))
#define BARRIER()                                                                                            \
  (__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"), __builtin_amdgcn_s_barrier(),                      \
   __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"))
#else
#define KERNEL void
#define THREAD(axis) 0
#define BLOCK(axis) 0
#define THREADS(axis) 1
#define BLOCKS(axis) 1
#endif

#define INDEX(axis) (BLOCK(axis) * THREADS(axis) + THREAD(axis))
#define EXTENT(axis) (BLOCKS(axis) * THREADS(axis))
#define FOR_EACH(i, n) for (long i = INDEX(x); i < (n); i += EXTENT(x))
