// The data environment, clause by clause.
#include "check.h"
#include <stdint.h>

static void counts(void) {
  int x = 1;
#pragma omp target enter data map(to : x)
  x = 2;
#pragma omp target enter data map(to : x)
  CHECK(on_device(&x) == 1);
#pragma omp target exit data map(from : x)
  CHECK(x == 2 && PRESENT(&x));
#pragma omp target exit data map(from : x)
  CHECK(x == 1 && !PRESENT(&x));
#pragma omp target exit data map(from : x)
#pragma omp target update from(x)
  CHECK(x == 1);
}

static void always_present_and_delete(void) {
  int x = 1;
#pragma omp target enter data map(to : x)
#pragma omp target enter data map(to : x)
  x = 2;
#pragma omp target map(always, present, tofrom : x)
  x += 10;
  CHECK(x == 12);
#pragma omp target exit data map(delete : x)
  CHECK(!PRESENT(&x));
}

static void hold(void) {
  int x = 1;
#pragma omp target data map(ompx_hold, tofrom : x)
  {
#pragma omp target exit data map(delete : x)
    CHECK(PRESENT(&x));
#pragma omp target map(tofrom : x)
    x = 5;
    CHECK(x == 1);
  }
  CHECK(x == 5 && !PRESENT(&x));
}

static void one_variable_in_two_clauses(void) {
  int x = 1;
#pragma omp target data map(to : x) map(from : x)
#pragma omp target map(alloc : x)
  x++;
  CHECK(x == 2 && !PRESENT(&x));
#pragma omp target enter data map(to : x)
#pragma omp target enter data map(to : x)
  x = 0;
#pragma omp target exit data map(delete : x) map(from : x)
  CHECK(x == 2 && !PRESENT(&x));
}

static void sections(void) {
  int a[100] = {0}, *p = a, other, *unmapped = &other;
  uintptr_t seen = 0;
#pragma omp target data map(tofrom : a[40 : 10])
  {
    CHECK(!PRESENT(&a[39]) && PRESENT(&a[49]) && !PRESENT(&a[50]));
#pragma omp target map(from : seen)
    {
      a[40] = 1;
      p[41] = 2;
      seen = (uintptr_t)unmapped;
    }
  }
  CHECK(a[40] == 1 && a[41] == 2 && seen == (uintptr_t)&other);
}

static void members_keep_their_alignment(void) {
  _Alignas(32) struct { int skipped, first; double second; int last; } s = {1, 2, 3, 4};
  uintptr_t address = 1;
#pragma omp target map(tofrom : s.first, s.second) map(from : address)
  {
    s.second += s.first;
    address = (uintptr_t)&s.second;
  }
  CHECK(s.second == 5 && s.skipped == 1 && s.last == 4 && address % 8 == 0);
}

struct vector { int before, *data, after; };

static void attached_pointers(void) {
  int data[4] = {1, 2, 3, 4};
  struct vector v = {1, data, 2};
#pragma omp target enter data map(to : v, v.data[0 : 4])
  v.before = 10, v.after = 20;
#pragma omp target map(always, tofrom : v)
  v.data[1] = v.before + v.after++;
  CHECK(v.data == data && v.after == 21 && data[1] == 2);
#pragma omp target update to(v)
#pragma omp target
  v.data[2] = 7;
#pragma omp target exit data map(from : v, v.data[0 : 4])
  CHECK(v.data == data && data[1] == 30 && data[2] == 7 && !PRESENT(&v) && !PRESENT(data));
}

int *global_pointer;

static void pointer_chains(void) {
  int data[4] = {1, 2, 3, 4};
  struct vector inner = {0, data, 0};
  struct { struct vector *inner; } outer = {&inner};
#pragma omp target map(to : outer.inner[0 : 1]) map(tofrom : outer.inner->data[1 : 2])
  outer.inner->data[2] = outer.inner->data[1] * 10;
  CHECK(data[2] == 20 && !PRESENT(&inner) && !PRESENT(&outer));
  global_pointer = data;
#pragma omp target map(tofrom : global_pointer[0 : 4])
  global_pointer[3] = 9;
  CHECK(data[3] == 9 && global_pointer == data && !PRESENT(&global_pointer));
}

static void device_pointers(void) {
  int a[4] = {0}, *p = a, x = 0, device = omp_get_default_device();
#pragma omp target data map(tofrom : a, x)
  {
    void *a_there = omp_get_mapped_ptr(a, device), *x_there = omp_get_mapped_ptr(&x, device);
    CHECK(a_there != a);
#pragma omp target data use_device_ptr(p) use_device_addr(x)
    {
      CHECK(p == a_there && &x == x_there);
#pragma omp target is_device_ptr(p)
      p[1] = 3;
    }
  }
  CHECK(a[1] == 3);
#pragma omp target data use_device_ptr(p)
  CHECK(p == a);
}

static void firstprivates(void) {
  char odd[3] = {1, 2, 3};
  double small[2] = {4, 5}, scalar = 6, sum = 0;
  int large[1000] = {[999] = 7};
#pragma omp target firstprivate(odd, small, scalar, large) map(from : sum)
  {
    sum = odd[2] + small[1] + scalar + large[999] + (uintptr_t)small % 8;
    odd[2] = small[1] = scalar = large[999] = 0;
  }
  CHECK(sum == 21 && odd[2] == 3 && small[1] == 5 && scalar == 6 && large[999] == 7);
}

static void strided_updates(void) {
  int grid[4][6] = {0};
#pragma omp target data map(to : grid)
  {
#pragma omp target
    for (int i = 0; i < 24; i++) grid[i / 6][i % 6] = 1;
#pragma omp target update from(grid[0 : 2 : 2][1 : 2])
    for (int i = 0; i < 24; i++) CHECK(grid[i / 6][i % 6] == (i == 1 || i == 2 || i == 13 || i == 14));
    // A count that is not a constant changes what the item's size means.
    for (int count = 0; count <= 3; count++) {
      memset(grid, 0, sizeof grid);
#pragma omp target update from(grid[0 : 2 : 3][2 : count])
      for (int i = 0; i < 24; i++) CHECK(grid[i / 6][i % 6] == (i / 6 % 3 == 0 && i % 6 >= 2 && i % 6 < 2 + count));
    }
    memset(grid, 0, sizeof grid);
#pragma omp target update to(grid[1 : 2][1 : 2 : 3])
    for (int i = 0; i < 24; i++) CHECK(on_device(&grid[i / 6][i % 6]) == !(i == 7 || i == 10 || i == 13 || i == 16));
  }
}

// Elements of one byte are the case in which the descriptors of two versions of LLVM look alike.
static void strided_bytes(void) {
  char grid[4][6] = {0};
#pragma omp target data map(to : grid)
  {
    memset(grid, 1, sizeof grid);
#pragma omp target update from(grid[1 : 2][2 : 2])
    for (int i = 0; i < 24; i++) CHECK(grid[i / 6][i % 6] == !(i == 8 || i == 9 || i == 14 || i == 15));
  }
}

static void strided_member(void) {
  struct { int before[3], grid[2][3]; } s = {0};
#pragma omp target data map(to : s)
  {
    memset(&s, 0xff, sizeof s);
#pragma omp target update from(s.grid[0 : 2][1 : 1])
    for (int i = 0; i < 6; i++) CHECK(s.before[i / 2] == -1 && s.grid[i / 3][i % 3] == (i % 3 == 1 ? 0 : -1));
  }
}

// Small arrays share one block and one transfer.
static void many_small_arrays(void) {
  char a[3] = {1}, b[70] = {2}, c[5] = {3}, d[300] = {4}, e[1] = {5}, f[9] = {6}, g[2] = {7}, out[40];
  _Alignas(256) char aligned[256] = {8};
#pragma omp target map(to : a, b, c, d) map(from : out) map(tofrom : e, f, g, aligned)
  {
    out[39] = a[0] + b[0] + c[0] + d[0] + e[0]++ + f[0]++ + g[0]++ + aligned[0]++;
    volatile uintptr_t address = (uintptr_t)aligned;
    out[0] = address % 256 == 0;
  }
  CHECK(out[0] && out[39] == 36 && e[0] == 6 && f[0] == 7 && g[0] == 8 && aligned[0] == 9);
}

// Each size takes another path to the device.
// One result of any length and alignment comes back, and nothing beside it.
static void lone_results(void) {
  static _Alignas(8) unsigned char bytes[(32 << 10) + 16];
  const int lengths[] = {1, 4, 6, 8, 508, 512, 516, 32 << 10, (32 << 10) + 4};
  for (int start = 0; start <= 4; start++)
    for (const int *length = lengths; length < lengths + sizeof lengths / sizeof *lengths; length++) {
      int n = *length;
      memset(bytes, 0, sizeof bytes);
#pragma omp target map(from : bytes[start : n])
      for (int i = 0; i < n; i++) bytes[start + i] = (i + n + start) % 251 + 1;
      for (int i = -start; i < n + 8; i++) CHECK(bytes[start + i] == (i < 0 || i >= n ? 0 : (i + n + start) % 251 + 1));
    }
}

static void sizes(void) {
  for (long n = 1 << 10; n <= 1 << 21; n = n * 2 + 3) {
    int *a = malloc(n * sizeof(int)), *b = malloc(n * sizeof(int));
    for (long i = 0; i < n; i++) a[i] = i, b[i] = -i;
#pragma omp target map(tofrom : a[0 : n], b[0 : n])
    a[n - 1] += b[n - 1];
#pragma omp target data map(to : a[0 : n]) map(tofrom : b[0 : n])
    {
      memset(a, 0, n * sizeof(int)), memset(b, 0, n * sizeof(int));
#pragma omp target update from(a[0 : n])
    }
    for (long i = 0; i < n; i++) CHECK(a[i] == (i == n - 1 ? 0 : i) && b[i] == -i);
    free(a), free(b);
  }
}

int main(void) {
  check_offloading();
  counts();
  always_present_and_delete();
  hold();
  one_variable_in_two_clauses();
  sections();
  members_keep_their_alignment();
  attached_pointers();
  pointer_chains();
  device_pointers();
  firstprivates();
  strided_updates();
  strided_bytes();
  // Older compilers do not describe this section.
  if (__clang_major__ >= 22) strided_member();
  many_small_arrays();
  lone_results();
  sizes();
  puts("ok");
}
