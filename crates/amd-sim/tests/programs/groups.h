// Kernels whose work-items cooperate, each beside a serial function that gives the same for one work-item.

#define GROUP 128
#define WAVE 64

// X(name, type, atomic step on `cell`, serial step on `total`); `v` is a work-item's value.
#define INTEGER_ATOMICS(X, U, S)                                                                            \
  X(add_##U, U, __atomic_fetch_add(cell, v, 0), total += v)                                                 \
  X(sub_##U, U, __atomic_fetch_sub(cell, v, 0), total -= v)                                                 \
  X(xor_##U, U, __atomic_fetch_xor(cell, v, 0), total ^= v)                                                 \
  X(or_##U, U, __atomic_fetch_or(cell, v & (U)1 << index % 13, 0), total |= v & (U)1 << index % 13)         \
  X(and_##U, U, __atomic_fetch_and(cell, v | ~(index % 3), 0), total &= v | ~(index % 3))                   \
  X(min_##U, U, __atomic_fetch_min(cell, v | 4, 0), total = MIN(total, v | 4))                              \
  X(max_##U, U, __atomic_fetch_max(cell, v - 7, 0), total = MAX(total, (U)(v - 7)))                         \
  X(min_##S, S, __atomic_fetch_min(cell, v, 0), total = MIN(total, v))                                      \
  X(max_##S, S, __atomic_fetch_max(cell, v, 0), total = MAX(total, v))                                      \
  X(swap_##U, U, __atomic_fetch_add(cell + 1, __atomic_exchange_n(cell, v, 0), 0), total += v)              \
  X(compare_swap_##U, U, ({                                                                                 \
      U seen = 0;                                                                                           \
      while (!__atomic_compare_exchange_n(cell, &seen, seen * (v | 1), 0, 0, 0)) {}                         \
    }),                                                                                                     \
    total *= v | 1)

#define ATOMICS(X)                                                                                          \
  INTEGER_ATOMICS(X, u32, i32)                                                                              \
  INTEGER_ATOMICS(X, u64, i64)                                                                              \
  X(add_u8, u8, __atomic_fetch_add(cell, v, 0), total += v)                                                 \
  X(add_float, float, __atomic_fetch_add(cell, (float)(index % 9), 0), total += index % 9)                  \
  X(add_double, double, __atomic_fetch_add(cell, (double)(index % 9), 0), total += index % 9)               \
  X(max_double, double, __atomic_fetch_max(cell, index * 99.0, 0), total = MAX(total, index * 99.0))

// X(name, device expression, the lane that it reads); a lane outside the wave stands for the value 5.
#define DPP(control) __builtin_amdgcn_update_dpp(5u, v, control, 15, 15, 0)
#define EXCHANGES(X)                                                                                        \
  X(gather, __builtin_amdgcn_ds_bpermute(lane * 12, v), lane * 3 % WAVE)                                    \
  X(scatter, __builtin_amdgcn_ds_permute((lane + 9) * 4, v), (lane + WAVE - 9) % WAVE)                      \
  X(swizzle_xor, __builtin_amdgcn_ds_swizzle(v, 0x181f), lane ^ 6)                                          \
  X(swizzle_quad, __builtin_amdgcn_ds_swizzle(v, 0x801b), lane ^ 3)                                         \
  X(read_lane, __builtin_amdgcn_readlane(v, 37), 37)                                                        \
  X(read_first, lane < 20 ? 5 : __builtin_amdgcn_readfirstlane(v), lane < 20 ? -1 : 20)                     \
  X(dpp_quad, DPP(0xb1), lane ^ 1)                                                                          \
  X(dpp_row_left, DPP(0x103), lane % 16 < 13 ? lane + 3 : -1)                                               \
  X(dpp_row_right, DPP(0x112), lane % 16 >= 2 ? lane - 2 : -1)                                              \
  X(dpp_row_mirror, DPP(0x140), lane ^ 15)                                                                  \
  X(dpp_wave_right, DPP(0x138), lane - 1)

#define START 1000
#define FIRST(index, count) ((index) / (count) * (count))
#define SHARED_ARRAYS(X) X(i8) X(u16) X(u32) X(u64)

#ifdef __AMDGCN__
#define SHARED static __attribute__((address_space(3), loader_uninitialized))
#define KERNEL(name)                                                                                        \
  INLINE u64 name##_of(u32 index, u64 *out);                                                                \
  __attribute__((amdgpu_kernel)) void vector_##name(u64 *out) {                                             \
    u32 index = __builtin_amdgcn_workgroup_id_x() * GROUP + __builtin_amdgcn_workitem_id_x();               \
    out[index] = name##_of(index, out);                                                                     \
  }                                                                                                         \
  INLINE u64 name##_of(u32 index, u64 *out)

INLINE void barrier(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// The second cell collects what an exchange returns.
#define ATOMIC_BODY(T, step, place)                                                                         \
  T *cell = (T *)(place), v = operand(index, 0);                                                            \
  if (index % GROUP == 0) cell[0] = (T)START, cell[1] = 0;                                                  \
  barrier();                                                                                                \
  step;                                                                                                     \
  barrier();                                                                                                \
  T total = cell[0] + cell[1];                                                                              \
  barrier();                                                                                                \
  return total;
#define ATOMIC(name, T, step, serial)                                                                       \
  SHARED u64 name##_cells[2];                                                                               \
  KERNEL(shared_##name) { ATOMIC_BODY(T, step, name##_cells) }                                              \
  KERNEL(global_##name) { ATOMIC_BODY(T, step, out + FIRST(index, GROUP)) }
#define EXCHANGE(name, value, source)                                                                       \
  KERNEL(name) {                                                                                            \
    u32 lane = __builtin_amdgcn_mbcnt_hi(-1, __builtin_amdgcn_mbcnt_lo(-1, 0)), v = operand(index, 0);      \
    return (u32)(value);                                                                                    \
  }
#define SHARED_ARRAY(T)                                                                                     \
  SHARED T T##_items[GROUP * 2];                                                                            \
  KERNEL(shared_array_##T) {                                                                                \
    u32 item = index % GROUP, other = GROUP - 1 - item;                                                     \
    T##_items[item] = operand(index, 0), T##_items[item + GROUP] = operand(index, 1);                       \
    barrier();                                                                                              \
    return T##_items[other] * 3ul + T##_items[other + GROUP];                                               \
  }

KERNEL(ballot) { return __builtin_amdgcn_ballot_w64(operand(index, 0) & 1); }

// The first wave can only end if the second one runs while it spins.
SHARED u32 handed_over;
KERNEL(spin) {
  if (index % GROUP == 0) handed_over = 0;
  barrier();
  u64 start = __builtin_amdgcn_s_memrealtime();
  if (index % GROUP == GROUP - 1) {
    while (__builtin_amdgcn_s_memrealtime() == start) __builtin_amdgcn_s_sleep(1);
    __atomic_store_n(&handed_over, index, __ATOMIC_RELEASE);
  }
  __builtin_amdgcn_wave_barrier();
  while (!__atomic_load_n(&handed_over, __ATOMIC_ACQUIRE)) {}
  return handed_over;
}
#else
#define ATOMIC(name, T, step, serial)                                                                       \
  u64 shared_##name(u32 member) {                                                                           \
    T total = (T)START;                                                                                     \
    for (u32 index = FIRST(member, GROUP); index < FIRST(member, GROUP) + GROUP; index++) {                 \
      T v = operand(index, 0);                                                                              \
      serial;                                                                                               \
    }                                                                                                       \
    return total;                                                                                           \
  }                                                                                                         \
  u64 global_##name(u32 member) { return shared_##name(member); }
#define EXCHANGE(name, value, source)                                                                       \
  u64 name(u32 index) {                                                                                     \
    u32 lane = index % WAVE, from = source;                                                                 \
    return from < WAVE ? (u32)operand(index - lane + from, 0) : 5;                                          \
  }
#define SHARED_ARRAY(T)                                                                                     \
  u64 shared_array_##T(u32 index) {                                                                         \
    u32 other = index ^ (GROUP - 1);                                                                        \
    return (T)operand(other, 0) * 3ul + (T)operand(other, 1);                                               \
  }

u64 ballot(u32 index) {
  u64 mask = 0;
  for (u32 lane = 0; lane < WAVE; lane++) mask |= (operand(FIRST(index, WAVE) + lane, 0) & 1) << lane;
  return mask;
}

u64 spin(u32 index) { return FIRST(index, GROUP) + GROUP - 1; }
#endif

ATOMICS(ATOMIC)
EXCHANGES(EXCHANGE)
SHARED_ARRAYS(SHARED_ARRAY)
