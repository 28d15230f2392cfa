// User-defined mappers.
#include "check.h"

struct vector { int count, *data; };
#pragma omp declare mapper(struct vector v) map(v, v.data[0 : v.count])

struct pair { struct vector left, right; };
#pragma omp declare mapper(struct pair p) map(p.left, p.right)

static void nested(void) {
  int a[2] = {1, 2}, b[3] = {3, 4, 5};
  struct pair p = {{2, a}, {3, b}};
#pragma omp target map(tofrom : p)
  p.left.data[1] += p.right.data[2];
  CHECK(a[1] == 7 && p.left.data == a && p.right.data == b);
  CHECK(!PRESENT(&p) && !PRESENT(a) && !PRESENT(b));
}

static void modifiers_reach_the_pointee(void) {
  int a[2] = {1, 2};
  struct vector v = {2, a};
#pragma omp target enter data map(to : v)
  a[0] = 5;
#pragma omp target enter data map(always, to : v)
  CHECK(on_device(a) == 5);
  a[0] = 6;
#pragma omp target update to(v)
  CHECK(on_device(a) == 6);
#pragma omp target exit data map(delete : v)
  CHECK(!PRESENT(&v) && !PRESENT(a));
}

// It has more items than a 16-bit index can count.
static void long_array(void) {
  enum { N = 22000 };
  struct vector *vectors = malloc(N * sizeof *vectors);
  int *cells = malloc(N * sizeof(int));
  for (int i = 0; i < N; i++) cells[i] = i, vectors[i] = (struct vector){1, &cells[i]};
#pragma omp target map(tofrom : vectors[0 : N])
  for (int i = 0; i < N; i += 1000) vectors[i].data[0] *= 2;
  for (int i = 0; i < N; i++) CHECK(cells[i] == (i % 1000 ? i : 2 * i) && vectors[i].data == &cells[i]);
  CHECK(!PRESENT(vectors) && !PRESENT(&cells[N - 1]));
}

int main(void) {
  check_offloading();
  nested();
  modifiers_reach_the_pointee();
  long_array();
  puts("ok");
}
