// Many host threads, nowait and depend.
#include "check.h"
#include <pthread.h>

enum { THREADS = 6, ROUNDS = 60, N = 300 };
static int table[N];
static struct { int count, *data; } shared = {N, table};

// Every thread maps the same struct and table, which so come and go while others need them.
static void *work(void *argument) {
  int id = (int)(long)argument;
  for (int round = 0; round < ROUNDS; round++) {
    int own[2] = {id, round};
#pragma omp target map(to : shared, shared.data[0 : N]) map(tofrom : own)
    own[0] += shared.data[shared.count - 1 - own[1]] + omp_get_thread_num();
    CHECK(own[0] == id + N - 1 - round);
  }
  return NULL;
}

static void threads(void) {
  for (int i = 0; i < N; i++) table[i] = i;
  pthread_t each[THREADS];
  for (long id = 0; id < THREADS; id++) pthread_create(&each[id], NULL, work, (void *)id);
  for (int id = 0; id < THREADS; id++) pthread_join(each[id], NULL);
#pragma omp parallel num_threads(THREADS)
  work((void *)(long)omp_get_thread_num());
  CHECK(!PRESENT(table) && !PRESENT(&shared));
}

// An update is never lost between one thread's copy back and the next one's copy in.
static void shared_counter(void) {
  int count = 0;
#pragma omp parallel for num_threads(THREADS)
  for (int i = 0; i < THREADS * ROUNDS; i++) {
#pragma omp target map(tofrom : count)
#pragma omp atomic
    count++;
  }
  CHECK(count == THREADS * ROUNDS);
}

static void meet(int *arrived, int expected) {
#pragma omp target map(tofrom : arrived[0 : 1]) nowait
  {
    int now;
#pragma omp atomic
    arrived[0]++;
    do {
      now = *(volatile int *)arrived;
    } while (now < expected);
  }
}

// These kernels end only if all of them run at once.
static void overlap(void) {
  int arrived = 0;
#pragma omp target data map(tofrom : arrived)
  {
    meet(&arrived, 1);
#pragma omp taskwait
    for (int i = 0; i < 3; i++) meet(&arrived, 4);
#pragma omp taskwait
  }
  CHECK(arrived == 4);
}

static void dependences(void) {
  int x = 1, y = 0;
#pragma omp target enter data map(to : x) depend(out : x) nowait
  for (int i = 0; i < 10; i++) {
#pragma omp target map(alloc : x) firstprivate(i) depend(inout : x) nowait
    x = 2 * x + i % 2;
  }
#pragma omp target update from(x) depend(inout : x) nowait
#pragma omp task depend(inout : x) shared(x, y)
  y = x;
#pragma omp target exit data map(release : x) depend(inout : x) nowait
#pragma omp taskwait
  CHECK(y == 1365 && !PRESENT(&x));
}

int main(void) {
  check_offloading();
  threads();
  shared_counter();
  overlap();
  dependences();
  puts("ok");
}
