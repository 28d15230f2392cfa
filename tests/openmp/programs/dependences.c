// Tasks with `depend`, whose kernels may be queued before their turn, and copies that hold no thread.
#include "check.h"

enum { N = 64, ARRAYS = 5, LINKS = 6, LARGE = 1 << 16 };

void *llvm_omp_target_alloc_host(size_t, int);

typedef unsigned Array[N];
typedef struct {
  unsigned factor, spare[8];
} Settings;

#define MIX                                                                                                            \
  for (int i = 0; i < N; i++) to[i] = to[i] * 3 + from[N - 1 - i] + salt

// Each kind of task leaves other values if it runs out of turn, as the two sides of an array differ.
static void add_task(int kind, unsigned *to, unsigned *from, unsigned salt) {
  if (kind < 8) {
    int device = kind == 0 ? omp_get_initial_device() : omp_get_default_device();
#pragma omp target teams distribute parallel for nowait depend(inout : *to) depend(in : *from) if (target : kind != 1) \
    device(device) num_teams(1) map(to[ : N], from[ : N])
    MIX;
  } else if (kind == 8) {
#pragma omp target nowait depend(inout : *to) depend(in : *from) map(always, tofrom : to[ : N]) map(to : from[ : N])
    MIX;
  } else if (kind == 9) {
#pragma omp target update from(to[ : N]) nowait depend(inout : *to)
  } else if (kind == 10) {
#pragma omp target update to(to[ : N]) nowait depend(inout : *to)
  } else {
#pragma omp task depend(inout : *to) depend(in : *from)
    {
      MIX;
#pragma omp target update to(to[ : N])
    }
  }
}

// The last array is never mapped for long, so the same region sometimes copies and sometimes does not.
static void run_graph(Array *arrays, unsigned seed, int kinds, int is_serial) {
  memset(arrays, 0, 2 * ARRAYS * sizeof(Array));
  for (int index = 0; index < ARRAYS - 1; index++) {
#pragma omp target enter data map(to : arrays[index])
  }
  for (int task = 0; task < 150; task++) {
    int choices = rand_r(&seed) % 8 ? ARRAYS - 1 : ARRAYS;
    int to = rand_r(&seed) % choices, from = (to + 1 + rand_r(&seed) % (choices - 1)) % choices;
    add_task(rand_r(&seed) % 3 ? 2 : rand_r(&seed) % kinds, arrays[to], arrays[from], task);
    if (is_serial) {
#pragma omp taskwait
    }
  }
#pragma omp taskwait
  memcpy(arrays + ARRAYS, arrays, ARRAYS * sizeof(Array));
  for (int index = 0; index < ARRAYS - 1; index++) {
#pragma omp target exit data map(from : arrays[index])
  }
}

static void graphs(void) {
  static Array expected[2 * ARRAYS], found[2 * ARRAYS];
  // Host tasks come last, since an address that one has named is not queued early again.
  for (int seed = 0; seed < 6; seed++) {
    int kinds = seed < 4 ? 11 : 12;
#pragma omp parallel num_threads(1 + seed % 2)
#pragma omp single
    {
      run_graph(expected, seed, kinds, 1);
      run_graph(found, seed, kinds, 0);
    }
    CHECK(!memcmp(expected, found, sizeof found));
  }
}

// The host evaluates a loop's bound when it launches the region. A device counts in a copy of its own.
static _Atomic int launches;
#pragma omp declare target(launches)
static int bound(void) {
  launches++;
  return 1;
}

// The first kernel of a chain runs until the host has seen the others launched.
static void ahead_of_their_turn(void) {
  volatile int *gate = llvm_omp_target_alloc_host(sizeof *gate, omp_get_default_device());
  unsigned values[1] = {0}, expected = 0;
  Settings settings = {3};
  int per_round = 0;
#pragma omp target data map(values)
  for (int is_open = 1; is_open >= 0; is_open--) {
    *gate = is_open, launches = 0;
    for (int link = 0; link < LINKS; link++) {
#pragma omp target teams distribute parallel for nowait depend(inout : values) is_device_ptr(gate) firstprivate(settings)
      for (int i = 0; i < bound(); i++) {
        while (!*gate) {}
        values[i] = values[i] * settings.factor + link;
      }
      expected = expected * settings.factor + link;
    }
    while (launches < per_round) {}
    *gate = 1;
#pragma omp taskwait
    per_round = launches;
    CHECK(per_round >= LINKS);
  }
  CHECK(values[0] == expected);
}

// Regions share a pinned array with no order among them, so each may find another still filling or fetching it.
static void shared_copies(void) {
  int *table = llvm_omp_target_alloc_host(2 * LARGE * sizeof *table, omp_get_default_device());
  int *results = table + LARGE;
  for (int i = 0; i < LARGE; i++) table[i] = i, results[i] = -1;
  for (int task = 0; task < 40; task++) {
    int *own = results + task * N;
    if (task % 4 == 0) {
#pragma omp target enter data map(to : table[ : LARGE]) nowait depend(out : *own)
    }
#pragma omp target map(table[ : LARGE]) map(from : own[ : N]) nowait depend(inout : *own)
    own[0] = table[LARGE - 1 - task];
    if (task % 4 == 0) {
#pragma omp target exit data map(from : table[ : LARGE]) nowait depend(in : *own)
    }
  }
#pragma omp taskwait
  for (int task = 0; task < 40; task++) CHECK(results[task * N] == LARGE - 1 - task);
  CHECK(!PRESENT(table) && table[LARGE - 1] == LARGE - 1);
}

// Within a final task, `nowait` does not let a construct outlast its statement. libomp keeps to that only without its
// helper threads.
static void included(void) {
  int *values = llvm_omp_target_alloc_host(LARGE * sizeof *values, omp_get_default_device());
  memset(values, 0, LARGE * sizeof *values);
#pragma omp target data map(to : values[ : LARGE])
#pragma omp parallel num_threads(2)
#pragma omp single
#pragma omp task final(1)
  for (int round = 1; round < 5; round++) {
#pragma omp target nowait
    for (volatile int step = 0; step < 2000; step++) values[LARGE - 1] = round;
#pragma omp target update from(values[ : LARGE]) nowait
    CHECK(values[LARGE - 1] == round);
  }
}

// The group ends, whichever of its regions have started.
static void cancelled(void) {
  static int count;
  CHECK(omp_get_cancellation());
#pragma omp target data map(count)
#pragma omp parallel num_threads(2)
#pragma omp single
  for (int round = 0; round < 4; round++) {
#pragma omp taskgroup
    {
      for (int task = 0; task < 30; task++) {
#pragma omp target nowait depend(inout : count) map(count)
        for (volatile int step = 0; step < 2000; step++) count += step == 0;
      }
#pragma omp task if (0)
      {
#pragma omp cancel taskgroup if (round > 0)
      }
    }
  }
  CHECK(count >= 30);
}

int main(int argc, char **argv) {
  if (!strcmp(argv[argc - 1], "early")) {
    ahead_of_their_turn();
  } else if (!strcmp(argv[argc - 1], "cancel")) {
    cancelled();
  } else if (!strcmp(argv[argc - 1], "final")) {
    included();
  } else {
    graphs();
    shared_copies();
  }
  puts("ok");
}
