// Work at the end of a thread or of the process. The argument says which.
#include "check.h"
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

static const char *mode = "";
static int tally[4];
#pragma omp begin declare target
int on_the_device = 5;
#pragma omp end declare target

static bool is(const char *name) { return !strcmp(mode, name); }

// This runs after the program has been unregistered.
__attribute__((destructor)) static void finish() {
  if (is("late") || is("only-late")) {
    int on_host = 1;
#pragma omp target map(from : on_host)
    tally[0] += on_the_device, on_host = omp_is_initial_device();
#pragma omp target exit data map(from : tally)
    CHECK(!on_host && tally[0] == (is("late") ? 15 : 5));
    puts("ok");
  }
}

// libomp ends its threads only while the process ends.
struct Scratch {
  int value = 0;
  void *memory = omp_target_alloc(64, 0);
  Scratch() {
#pragma omp target enter data map(to : value)
  }
  ~Scratch() {
#pragma omp target exit data map(delete : value)
    omp_target_free(memory, 0);
    CHECK(!omp_target_is_present(&value, 0));
  }
};
thread_local Scratch scratch;

static _Atomic int regions;

static void *run_for_ever(void *) {
  for (;; regions++) check_offloading();
}

static void *opened;
static const char *path;

// It is registered before any region has run, and so runs after the runtime has learnt of the exit.
static void close_and_reopen() {
  dlclose(opened);
  CHECK(((int (*)())dlsym(dlopen(path, RTLD_NOW), "run"))() == 41);
  puts("ok");
}

int main(int argc, char **argv) {
  mode = argv[1];
  if (is("late")) {
#pragma omp target enter data map(to : tally)
#pragma omp target
    tally[0] = 9, on_the_device = 6;
  } else if (is("thread-local")) {
    check_offloading();
#pragma omp parallel num_threads(3)
    CHECK(scratch.memory);
    puts("ok");
  } else if (is("running")) {
    pthread_t thread;
    for (int i = 0; i < 4; i++) pthread_create(&thread, NULL, run_for_ever, NULL);
    while (regions < 40) usleep(1000);
    puts("ok");
  } else if (is("unawaited")) {
    // It is registered before any region has run, and so runs after the runtime's own.
    atexit([] { puts(tally[0] == 30 ? "ok" : "unfinished"); });
    // A driver that opens a device may add an exit handler too.
    for (int device = 0; device < omp_get_num_devices(); device++) omp_set_default_device(device), check_offloading();
    for (int i = 0; i < 30; i++) {
      int device = i % omp_get_num_devices();
      omp_set_default_device(device);
#pragma omp target nowait depend(inout : tally)
      tally[0] += omp_get_device_num() == device;
    }
  } else if (is("reopened")) {
    atexit(close_and_reopen);
    opened = dlopen(path = argv[2], RTLD_NOW);
    CHECK(((int (*)())dlsym(opened, "run"))() == 41);
  } else if (is("library")) {
    void *library = dlopen(argv[2], RTLD_NOW);
    CHECK(library);
    if (argc > 3) CHECK(((int (*)())dlsym(library, "run"))() == 41);
  }
}
