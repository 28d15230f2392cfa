// Ordinary C, to be compiled for both the host and gfx90a. Each function must give the same bits on both, so
// none has undefined behaviour, and all NaNs count as one.

typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned u32;
typedef int i32;
typedef unsigned long u64;
typedef long i64;
typedef unsigned __int128 u128;
typedef _Float16 f16;

#define VECTOR(type, count) __typeof__(({ typedef type V __attribute__((ext_vector_type(count))); (V){}; }))
#define BITS(type, value) __builtin_bit_cast(type, value)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define INLINE static inline __attribute__((always_inline))
#define CALLED static __attribute__((noinline))

#pragma clang fp contract(off)

INLINE u64 mix(u64 x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// Random bits, small numbers, ordinary floats, and the edges of every type.
INLINE u64 operand(u32 index, u32 which) {
  static const u64 edges[16] = {0, 1, -1, 0x7fffffff, 0x80000000, 0xffffffff, 1ul << 63, ~(1ul << 63),
                                0x7f800000, 0xff800000, 0x7ff0ul << 48, 0x80007fff, 0x7c008000, 0x3f800000,
                                0x3ff0ul << 48, 0x00ffffff00800000};
  u64 random = mix(index * 3 + which + 1), bits = mix(random);
  switch (random % 6) {
  case 0: return edges[bits % 16];
  case 1: return (i64)bits >> (random >> 8) % 64;
  case 2: return (bits & 0x81ffffff83ff8fff) | 0x4000000040004000;
  case 3: return bits % 70;
  default: return bits;
  }
}

INLINE f16 to_half(u64 x) { return BITS(f16, (u16)x); }
INLINE float to_float(u64 x) { return BITS(float, (u32)x); }
INLINE double to_double(u64 x) { return BITS(double, x); }
INLINE u64 of_half(f16 x) { return x != x ? 1 : BITS(u16, x); }
INLINE u64 of_float(float x) { return x != x ? 1 : BITS(u32, x); }
INLINE u64 of_double(double x) { return x != x ? 1 : BITS(u64, x); }

#define INTEGER_FUNCTIONS(X, T, U, W)                                                                       \
  X(T##_add, (T)((U)a + (U)b - (U)c))                                                                       \
  X(T##_multiply, (T)(1u * (U)a * (U)b + (U)c))                                                             \
  X(T##_divide, (T)b == 0 || (T)b == (T)-1 ? 0 : (T)a / (T)b * 3ul + (T)a % (T)b)                           \
  X(T##_divide_by_constant, (T)a / 7 * 1ul + (T)b % 10)                                                     \
  X(T##_shift, (T)((T)a >> b % W) ^ (T)(1u * (U)c << a % W))                                                \
  X(T##_logic, (T)(((T)a & (T)b) | (~(T)a & (T)c)) + 3ul * (T) ~((T)a ^ (T)b))                              \
  X(T##_compare, ((T)a < (T)b) | ((T)a <= (T)c) << 1 | ((T)b == (T)c) << 2 | ((T)a > 1000 % (T)-3) << 3)    \
  X(T##_order, (T)MIN(MIN((T)a, (T)b), (T)c) * 5ul + (T)MAX((T)a, (T)b) + 9ul * MIN(MAX((T)c, 3), 90))      \
  X(T##_saturate, ({                                                                                        \
      VECTOR(T, 2) x = {a, c}, y = {b, a};                                                                  \
      __builtin_elementwise_add_sat(x, y).x * 3ul + __builtin_elementwise_sub_sat(x, y).y;                  \
    }))                                                                                                     \
  X(T##_overflow, ({                                                                                        \
      T r, s, t;                                                                                            \
      u64 flags = __builtin_add_overflow((T)a, (T)b, &r) | __builtin_sub_overflow((T)a, (T)c, &s) << 1 |    \
                  __builtin_mul_overflow((T)b, (T)c, &t) << 2;                                              \
      flags + 8ul * (r ^ s ^ t);                                                                            \
    }))                                                                                                     \
  X(T##_rotate, (U)__builtin_rotateleft##W((U)a, (U)b))                                                     \
  X(T##_reverse, (U)__builtin_bitreverse##W((U)a))                                                          \
  X(T##_count_bits, __builtin_popcountg((U)a) | __builtin_clzg((U)b, W) << 8 | __builtin_ctzg((U)c, W) << 16) \
  X(T##_to_floats, of_float((T)a) ^ of_double((T)b))                                                        \
  X(T##_from_floats, ({                                                                                     \
      float x = to_float(a);                                                                                \
      double y = to_double(b), limit = (U)-1 / 4;                                                           \
      (x >= 0 && x < limit ? (T)x : 0) + 3ul * (y >= 0 && y < limit ? (T)y : 0);                            \
    }))

#define FLOAT_FUNCTIONS(X, T, to, of)                                                                       \
  X(T##_add, of((T)(to(a) + to(b)) - to(c)))                                                                \
  X(T##_multiply, of((T)(-to(a) * to(b)) * (T)0.3f))                                                        \
  X(T##_divide, of(to(a) / to(b)))                                                                          \
  X(T##_constants, of((T)((T)(to(a) * (T)4) + (T)0.5f) - (T)(to(b) * (T)-2)))                               \
  X(T##_sign, of(__builtin_elementwise_copysign(to(a), to(b)) + __builtin_elementwise_abs(to(c))))          \
  X(T##_compare, (to(a) < to(b)) | (to(a) >= to(c)) << 1 | (to(b) != to(c)) << 2 | !(to(a) > 1) << 3 |      \
                     __builtin_isunordered(to(a), to(b)) << 4 | __builtin_islessgreater(to(a), to(c)) << 5) \
  X(T##_classify, __builtin_fpclassify(0, 1, 2, 3, 4, to(a)) | !!__builtin_isnormal(to(b)) << 3 |           \
                      !!__builtin_isfinite(to(c)) << 4)                                                     \
  X(T##_select, of(to(a) > to(b) ? -to(c) : to(a)))                                                         \
  X(T##_min_max, to(a) != to(a) || to(b) != to(b) || to(c) != to(c)                                         \
                     ? 0                                                                                    \
                     : of(__builtin_elementwise_max(__builtin_elementwise_min(to(a), to(b)), to(c)) + 0))   \
  X(T##_round, of(__builtin_elementwise_floor(to(a))) + 3 * of(__builtin_elementwise_ceil(to(b))) +         \
                   5 * of(__builtin_elementwise_trunc(to(c))) + 7 * of(__builtin_elementwise_rint(to(a))) + \
                   9 * of(__builtin_elementwise_round(to(b))))

#define PACKED_FUNCTIONS(X, T)                                                                              \
  X(T##_packed, ({                                                                                          \
      VECTOR(T, 4) x = BITS(VECTOR(T, 4), a), y = BITS(VECTOR(T, 4), b), z = BITS(VECTOR(T, 4), c);         \
      VECTOR(u16, 4) u = BITS(VECTOR(u16, 4), a), v = BITS(VECTOR(u16, 4), b);                              \
      BITS(u64, __builtin_elementwise_min(x, y.wzyx) >> (z & 15)) ^ BITS(u64, u * v.yxwz + u - (v << 3)) ^  \
          BITS(u64, __builtin_elementwise_max(x.xxzw, z));                                                  \
    }))

struct mixed {
  i8 tag;
  u16 count;
  i32 signed_bits : 11;
  u32 bits : 13;
  double weight;
  u64 words[3];
};

struct __attribute__((packed)) unaligned {
  u8 pad;
  u32 word;
  u64 wide;
  i16 half;
};

CALLED struct mixed by_value(struct mixed in, u64 salt) {
  in.tag ^= salt;
  in.count += in.signed_bits;
  in.bits -= salt >> 9;
  in.words[salt % 3] *= in.tag;
  return in;
}

CALLED u64 read_unaligned(const struct unaligned *from) { return from->word + from->wide + from->half; }
CALLED u64 fibonacci(u32 n, u64 salt) { return n < 2 ? salt + n : fibonacci(n - 1, salt) * 3 ^ fibonacci(n - 2, ~salt); }
CALLED u64 twice(u64 x) { return x * 2; }
CALLED u64 inverted(u64 x) { return ~x; }

CALLED u64 weighted_sum(int count, ...) {
  __builtin_va_list list;
  __builtin_va_start(list, count);
  u64 sum = 0;
  while (count--) sum = sum * 31 + __builtin_va_arg(list, u64);
  __builtin_va_end(list);
  return sum;
}

#define STACK_ARRAY(T)                                                                                      \
  ({                                                                                                        \
    T items[40];                                                                                            \
    for (u32 i = 0; i < 40; i++) items[i] = a >> i;                                                         \
    items[b % 40] = c;                                                                                      \
    items[c % 40] * 3ul + items[a % 40];                                                                    \
  })

#define FUNCTIONS(X)                                                                                        \
  INTEGER_FUNCTIONS(X, u8, u8, 8)                                                                           \
  INTEGER_FUNCTIONS(X, i8, u8, 8)                                                                           \
  INTEGER_FUNCTIONS(X, u16, u16, 16)                                                                        \
  INTEGER_FUNCTIONS(X, i16, u16, 16)                                                                        \
  INTEGER_FUNCTIONS(X, u32, u32, 32)                                                                        \
  INTEGER_FUNCTIONS(X, i32, u32, 32)                                                                        \
  INTEGER_FUNCTIONS(X, u64, u64, 64)                                                                        \
  INTEGER_FUNCTIONS(X, i64, u64, 64)                                                                        \
  FLOAT_FUNCTIONS(X, f16, to_half, of_half)                                                                 \
  FLOAT_FUNCTIONS(X, float, to_float, of_float)                                                             \
  FLOAT_FUNCTIONS(X, double, to_double, of_double)                                                          \
  PACKED_FUNCTIONS(X, u16)                                                                                  \
  PACKED_FUNCTIONS(X, i16)                                                                                  \
  X(fused, of_float(__builtin_fmaf(to_float(a), to_float(b), to_float(c))) ^                                \
               of_double(__builtin_fma(to_double(a), -to_double(b), to_double(c))))                         \
  X(fused_mixed, of_float(__builtin_fmaf(to_half(a), to_half(b >> 16), to_float(c))))                       \
  X(roots, of_float(__builtin_sqrtf(to_float(a))) ^ of_double(__builtin_sqrt(to_double(b))))                \
  X(scale, of_float(__builtin_ldexpf(to_float(a), (i8)b)) ^ of_double(__builtin_ldexp(to_double(c), (i16)a % 1200))) \
  X(split, ({                                                                                               \
      int e = 0, f = 0;                                                                                     \
      u64 x = __builtin_isfinite(to_float(a)) ? of_float(__builtin_frexpf(to_float(a), &e)) : 0;            \
      u64 y = __builtin_isfinite(to_double(b)) ? of_double(__builtin_frexp(to_double(b), &f)) : 0;          \
      x + y + e * 3 + f;                                                                                    \
    }))                                                                                                     \
  X(change_width, of_float(to_double(a)) ^ of_double(to_float(b)) ^ of_half(to_float(c)) << 40 ^ of_float(to_half(a))) \
  X(negative_to_integer, __builtin_fabs(to_double(a)) < 2e9 ? (i32)to_double(a) + (i64)(float)to_double(a) : 0) \
  X(bytes_to_float, of_float((float)(u8)(a >> 8) + (u8)(a >> 16) * (float)(u8)(a >> 24)))                   \
  X(packed_float, ({                                                                                        \
      VECTOR(float, 2) x = BITS(VECTOR(float, 2), a), y = BITS(VECTOR(float, 2), b);                        \
      x = __builtin_elementwise_fma(x * y.yx - y, -y, x.yy) * 2 + to_float(c);                              \
      of_float(x.x) | of_float(x.y) << 32;                                                                  \
    }))                                                                                                     \
  X(packed_half, ({                                                                                         \
      VECTOR(f16, 2) x = BITS(VECTOR(f16, 2), (u32)a), y = BITS(VECTOR(f16, 2), (u32)b);                    \
      x = x * y.yx;                                                                                         \
      x = x - y;                                                                                            \
      x = x + (f16)1;                                                                                       \
      of_half(x.x) | of_half(x.y) << 32;                                                                    \
    }))                                                                                                     \
  X(packed_bytes, BITS(u64, BITS(VECTOR(u8, 8), a).s31276054 + BITS(VECTOR(u8, 8), b) * BITS(VECTOR(u8, 8), c))) \
  X(dot_product, (u32)(i8)a * (i8)b + (u32)(i8)(a >> 8) * (i8)(b >> 8) + (u32)(i8)(a >> 16) * (i8)(b >> 16) + \
                     (u32)(i8)(a >> 24) * (i8)(b >> 24) + (u32)c)                                           \
  X(multiply_24, (a & 0xffffff) * (b & 0xffffff) ^ (u64)((i64)((i32)(a << 8) >> 8) * ((i32)(c << 8) >> 8))) \
  X(multiply_wide, (u64)((u128)a * b >> 64) + (u64)((i64)(i32)a * (i32)c) + (u64)(u32)b * (u32)c)           \
  X(shift_128, (u64)((((u128)a << 64 | b) + c) >> c % 128))                                                 \
  X(fields, (a >> 5 & 0x3ff) + ((i32)(b << 7) >> 20) + ((u32)c >> a % 32 & ((1u << b % 32) - 1)))           \
  X(swap_bytes, __builtin_bswap64(a) + __builtin_bswap32(b) + __builtin_bswap16(c))                         \
  X(absolute, (u64)__builtin_abs((i32)a | 1) + __builtin_labs(b | 1) + (MAX((u32)a, (u32)c) - MIN((u32)a, (u32)c))) \
  X(sign_bits, __builtin_clrsb(a) + 64 * __builtin_clrsbl(b) + 4096 * __builtin_ffsl(c))                    \
  X(vector_index, ({                                                                                        \
      VECTOR(u32, 16) v = (u32)a * (VECTOR(u32, 16)){1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}; \
      v[b % 16] = c;                                                                                        \
      v[c % 16] + v[7];                                                                                     \
    }))                                                                                                     \
  X(byte_array, STACK_ARRAY(i8))                                                                            \
  X(short_array, STACK_ARRAY(u16))                                                                          \
  X(long_array, STACK_ARRAY(u64))                                                                           \
  X(structure, ({                                                                                           \
      struct mixed m = by_value((struct mixed){a, b, c, a >> 20, 1.5, {a, b, c}}, b);                       \
      m.tag + m.count + m.signed_bits + m.bits + m.words[c % 3] + of_double(m.weight);                      \
    }))                                                                                                     \
  X(unaligned, read_unaligned(&(struct unaligned){a, b, c, a >> 8}))                                        \
  X(recursion, fibonacci(a % 7, b))                                                                         \
  X(indirect_call, (a & 1 ? twice : inverted)(b))                                                           \
  X(variadic, weighted_sum(a % 4, a, b, c))                                                                 \
  X(loops, ({                                                                                               \
      u64 steps = 0;                                                                                        \
      for (u32 n = a % 50 + 1; n != 1 && steps < 40; steps++) {                                             \
        if (n == b % 16) break;                                                                             \
        n = n % 2 ? 3 * n + 1 : n / 2;                                                                      \
      }                                                                                                     \
      steps;                                                                                                \
    }))

// Each is compiled by itself, so that optimising one does not change the instructions of another.
#define DEFINE(name, result)                                                                                \
  INLINE u64 name##_of(u32 index) {                                                                         \
    u64 a = operand(index, 0), b = operand(index, 1), c = operand(index, 2);                                \
    (void)a, (void)b, (void)c;                                                                              \
    return result;                                                                                          \
  }
FUNCTIONS(DEFINE)
