// Tasks, task loops and their reductions.
#include "common.h"

#pragma omp begin declare target
static int fibonacci(int n) {
  if (n < 2) return n;
  int a, b;
#pragma omp task shared(a) untied
  {
    a = fibonacci(n - 1);
#pragma omp taskyield
    a += 1000;
#pragma omp taskyield
    a -= 1000;
  }
#pragma omp task shared(b) if (0)
  b = fibonacci(n - 2);
#pragma omp taskwait
  return a + b;
}

struct Counted {
  int *live;
  Counted(int *live) : live(live) { ++*live; }
  Counted(const Counted &other) : Counted(other.live) {}
  ~Counted() { --*live; }
};
#pragma omp end declare target

static void tasks() {
#pragma omp target parallel num_threads(3)
  {
    assert(fibonacci(4 + omp_get_thread_num() % 2) == 3 + 2 * (omp_get_thread_num() % 2));
    int value = 1, live = 0;
#pragma omp task depend(out : value) shared(value) final(1)
    {
      value += omp_in_final();
#pragma omp task shared(value)
      value += omp_in_final();
    }
#pragma omp task depend(inout : value) shared(value) priority(2)
    value *= 10 + omp_in_final();
#pragma omp taskwait depend(in : value)
    assert(value == 30 && !omp_in_final());
    Counted counted(&live);
#pragma omp task firstprivate(counted)
    assert(*counted.live == 2);
#pragma omp taskloop firstprivate(counted) num_tasks(3)
    for (int i = 0; i < 9; i++) assert(*counted.live > 1);
    assert(live == 1);
  }
}

static void task_loops() {
  for (int n = 0; n <= 22; n += 11) {
    int places[3][22] = {}, last = -1;
#pragma omp target map(last)
    {
      int place = 0;
#pragma omp taskloop shared(places) grainsize(strict : 4) firstprivate(place) lastprivate(last)
      for (int i = 0; i < n; i++) places[0][i] = ++place, last = i;
#pragma omp taskloop shared(places) num_tasks(11) firstprivate(place)
      for (long i = n - 1; i >= 0; i--) places[1][i] = ++place;
#pragma omp taskloop simd shared(places) grainsize(10) nogroup
      for (int i = 0; i < n; i++) places[2][i]++;
#pragma omp taskwait
    }
    CHECK(n == 0 || last == n - 1);
    for (int i = 0; i < 22; i++) {
      CHECK(places[0][i] == (i < n) * (i % 4 + 1) && places[2][i] == (i < n));
      CHECK(places[1][i] == (i < n) * (n == 11 ? 1 : 2 - i % 2));
    }
  }
}

static void task_reductions() {
  int total = 0;
#pragma omp target
  {
    int sum = 100, product = 2, bins[3] = {1, 1, 1};
#pragma omp taskgroup task_reduction(+ : sum, bins)
    {
#pragma omp taskgroup task_reduction(* : product)
      for (int i = 1; i <= 4; i++) {
#pragma omp task in_reduction(+ : sum, bins) in_reduction(* : product)
        {
          sum += i, product *= i, bins[i % 3]++;
#pragma omp taskgroup
#pragma omp task in_reduction(+ : sum)
          sum += 1000;
        }
      }
      assert(product == 48);
    }
    assert(sum == 4110 && bins[0] == 2 && bins[1] == 3 && bins[2] == 2);
#pragma omp taskloop reduction(+ : sum) num_tasks(3)
    for (int i = 0; i < 10; i++) sum += i;
    assert(sum == 4155);
  }
#pragma omp target map(total)
#pragma omp parallel num_threads(5) reduction(task, + : total)
  {
#pragma omp task in_reduction(+ : total)
    total += 10;
#pragma omp taskwait
  }
  CHECK(total == 50);
}

int main() {
  RUN(tasks), RUN(task_loops), RUN(task_reductions);
  return finish();
}
