// Declare-target variables and functions, constructors, lambdas, and regions that run at exit.
#include "check.h"

int counter = 5, linked[4] = {1, 2, 3, 4};
#pragma omp declare target to(counter) link(linked)

static int twice(int x) { return 2 * x; }
int where(int x) { return omp_is_initial_device() ? -1 : twice(x); }
#pragma omp declare target to(where) indirect

#pragma omp begin declare target
struct Built {
  int value;
  Built() : value(counter + 37) {}
  ~Built() { counter = -1; }
} built;
#pragma omp end declare target

// For a pointer inside mapped data, clang 19 leaves the lookup to the program. Only a GPU has it, and a CPU
// image calls the host's function.
#pragma omp begin declare target
extern "C" void *__llvm_omp_indirect_call_lookup(void *);
static int call(int (*function)(int), int x) {
#if defined(__NVPTX__) || defined(__AMDGPU__)
  return ((int (*)(int))__llvm_omp_indirect_call_lookup((void *)function))(x);
#else
  return function(x) == -1 ? twice(x) : 0;
#endif
}
#pragma omp end declare target

struct Buffer {
  int count, *data;
  void scale(int factor) {
#pragma omp target map(tofrom : data[0 : count])
    for (int i = 0; i < count; i++) data[i] *= factor;
  }
};

template <class Body> void for_each(int count, Body body) {
#pragma omp target
  for (int i = 0; i < count; i++) body(i);
}

struct Counters {
  int values[2] = {1, 2};
  void double_all() {
#pragma omp target data map(this[0 : 1])
    for_each(2, [this](int i) { values[i] *= 2; });
  }
};

struct Last {
  ~Last() {
    check_offloading();
    puts("ok");
  }
} last;

int main() {
  int seen = 0;
  counter = built.value = 0;
#pragma omp target map(from : seen) map(tofrom : counter)
  seen = counter++ + built.value;
  CHECK(seen == 47 && counter == 0);
#pragma omp target exit data map(delete : counter)
#pragma omp target update from(counter)
  CHECK(counter == 6 && PRESENT(&counter));

  CHECK(!PRESENT(linked));
#pragma omp target map(tofrom : linked)
  linked[0] += linked[3];
  CHECK(linked[0] == 5 && !PRESENT(linked));

  int (*volatile chosen)(int) = where;
  int (*function)(int) = chosen;
  struct { int (*function)(int); } holder = {chosen};
#pragma omp target map(from : seen) map(to : holder)
  seen = function(100) + call(holder.function, 21);
  CHECK(seen == 242);

  int data[3] = {1, 2, 3}, total = 10;
  Buffer buffer{3, data};
  buffer.scale(2);
  CHECK(data[2] == 6 && buffer.data == data);

  auto add = [&total](int x) { total += x; };
#pragma omp target data map(tofrom : total)
  {
#pragma omp target map(tofrom : total)
    add(5);
    CHECK(total == 10);
  }
  add(1);
  CHECK(total == 16);

  Counters counters;
  counters.double_all();
  CHECK(counters.values[0] == 2 && counters.values[1] == 4);
}
