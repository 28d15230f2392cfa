// Many threads offload for a number of seconds, check every result, and must not make memory grow.
// With "exhaust" instead of the seconds, it takes all of the device's memory and recovers.
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

enum { THREADS = 12, TABLE = 1000, KERNEL_WORDS = 512, MIB = 1 << 20 };
enum { MAPS, DATA_REGIONS, CHAINS, REDUCTIONS, ALLOCATIONS, SHARED, TASKS };
static const char *const NAMES[] = {"mapped arrays", "data regions with updates", "nowait chains",
                                    "reductions",    "omp_target_alloc blocks",   "maps of one shared table"};

enum { CPU, NVIDIA, AMD };
#if defined(__NVPTX__)
#define COMPILED_FOR NVIDIA
#elif defined(__AMDGPU__)
#define COMPILED_FOR AMD
#else
#define COMPILED_FOR CPU
#endif

static int device, host, teams;
static long largest;
static unsigned table[TABLE];
static double deadline;
static int is_over;
static pthread_barrier_t barrier;

struct worker {
  unsigned seed;
  long done[TASKS], checked;
};

// Small sizes are as likely as large ones. The first is the largest, which starts every staging thread.
static long any_size(struct worker *self) {
  long most = largest >> rand_r(&self->seed) % __builtin_ctzl(largest);
  return self->checked ? most - rand_r(&self->seed) % (most / 2) : largest;
}

static unsigned *filled(long n, unsigned key) {
  unsigned *words = malloc(n * sizeof *words);
  CHECK(words);
  for (long i = 0; i < n; i++) words[i] = key + (unsigned)i;
  return words;
}

// Kernels change words spread over the whole array, and few enough for a simulated GPU.
static long stride_for(long n) { return n / KERNEL_WORDS + 1; }

static void check_and_free(struct worker *self, unsigned *words, long n, unsigned key, unsigned added) {
  unsigned wrong = 0;
  for (long i = 0, stride = stride_for(n); i < n; i += stride) words[i] -= added;
  for (long i = 0; i < n; i++) wrong |= words[i] ^ (key + (unsigned)i);
  CHECK(!wrong && !PRESENT(words));
  self->checked += n * sizeof *words;
  free(words);
}

static void add(unsigned *words, long n, unsigned amount) {
  long stride = stride_for(n);
#pragma omp target teams distribute parallel for num_teams(teams) thread_limit(64) map(tofrom : words[0 : n])
  for (long i = 0; i < n; i += stride) words[i] += amount;
}

static void map_array(struct worker *self, long n, unsigned key) {
  unsigned *words = filled(n, key);
  add(words, n, 5);
  check_and_free(self, words, n, key, 5);
}

static void data_region(struct worker *self, long n, unsigned key) {
  unsigned *words = filled(n, key);
#pragma omp target data map(from : words[0 : n])
  {
#pragma omp target update to(words[0 : n])
    add(words, n, 1);
    CHECK(words[0] == key);
#pragma omp target update from(words[0 : 1])
    CHECK(words[0] == key + 1);
    add(words, n, 2);
  }
  check_and_free(self, words, n, key, 3);
}

// libomp keeps 700 bytes for each address that a thread has ever named in `depend`, so these name only one.
static void chain(struct worker *self, long n, unsigned key) {
  unsigned *words = filled(n, key);
  long stride = stride_for(n);
#pragma omp target enter data map(to : words[0 : n]) depend(out : self[0]) nowait
  for (unsigned step = 1; step <= 3; step++) {
    // The steps give another sum in any other order.
#pragma omp target map(alloc : words[0 : n]) depend(inout : self[0]) nowait
    for (long i = 0; i < n; i += stride) words[i] += 9 * (words[i] - key - (unsigned)i) + step;
  }
#pragma omp target exit data map(from : words[0 : n]) depend(inout : self[0]) nowait
#pragma omp taskwait
  check_and_free(self, words, n, key, 123);
}

static void reduction(struct worker *self, long n, unsigned key) {
  n = n % (2 * KERNEL_WORDS) + 1;
  unsigned *words = filled(n, key), sum = 7;
#pragma omp target teams distribute parallel for num_teams(teams) thread_limit(64) map(to : words[0 : n]) reduction(+ : sum)
  for (long i = 0; i < n; i++) sum += words[i];
  CHECK(sum == 7 + key * (unsigned)n + (unsigned)(n * (n - 1) / 2));
  check_and_free(self, words, n, key, 0);
}

static void allocation(struct worker *self, long n, unsigned key) {
  long bytes = n * sizeof(unsigned), stride = stride_for(n);
  unsigned *words = filled(n, key), *first = omp_target_alloc(bytes, device), *second = omp_target_alloc(bytes, device);
  CHECK(first && second && !omp_target_memcpy(first, words, bytes, 0, 0, device, host));
#pragma omp target is_device_ptr(first)
  for (long i = 0; i < n; i += stride) first[i] += 9;
  CHECK(!omp_target_memcpy(second, first, bytes, 0, 0, device, device));
  omp_target_free(first, device);
  memset(words, 0, bytes);
  CHECK(!omp_target_memcpy(words, second, bytes, 0, 0, host, device));
  omp_target_free(second, device);
  check_and_free(self, words, n, key, 9);
}

// The table comes and goes while other threads need it.
static void shared_table(struct worker *self, long n, unsigned key) {
  unsigned pair[2] = {key, key % TABLE}, found = 0;
#pragma omp target map(to : table) firstprivate(pair) map(from : found)
  found = pair[0] + table[pair[1]];
  CHECK(found == key + 3 * pair[1]);
}

static void (*const WORK[])(struct worker *, long, unsigned) = {map_array, data_region, chain,
                                                                reduction, allocation,  shared_table};

static void *work(void *argument) {
  struct worker *self = argument;
  while (pthread_barrier_wait(&barrier), !is_over) {
    do {
      for (int task = 0; task < TASKS; task++) {
        WORK[task](self, any_size(self), rand_r(&self->seed));
        self->done[task]++;
      }
    } while (omp_get_wtime() < deadline);
    pthread_barrier_wait(&barrier);
  }
  return NULL;
}

// Reads the number after `key` at the start of a line, or gives -1.
static long number_after(const char *key, FILE *lines) {
  long number = -1;
  for (char line[256]; fgets(line, sizeof line, lines);)
    if (!strncmp(line, key, strlen(key))) sscanf(line + strlen(key), "%ld", &number);
  return number;
}

static long own_kib(const char *key) {
  FILE *status = fopen("/proc/self/status", "r");
  long kib = number_after(key, status);
  fclose(status);
  CHECK(kib > 0);
  return kib;
}

static long nvidia_kib(const char *query, int row) {
  char command[128], key[16];
  snprintf(command, sizeof command, "nvidia-smi %s --format=csv,noheader,nounits 2>/dev/null", query);
  snprintf(key, sizeof key, "%d,", row);
  FILE *answer = popen(command, "r");
  long mib = number_after(key, answer);
  pclose(answer);
  return mib < 0 ? -1 : mib << 10;
}

// In KiB, or -1 where it cannot be known.
struct usage { long heap, resident, device; };

static struct usage measure(const char *moment) {
  // A failed allocation empties the pool.
  CHECK(!omp_target_alloc(1L << 50, device));
  malloc_trim(0);
  struct mallinfo2 heap = mallinfo2();
  long (*simulated)(const char *) = dlsym(RTLD_DEFAULT, "amd_sim_get");
  struct usage usage = {(heap.uordblks + heap.hblkhd) >> 10, own_kib("VmRSS:"),
                        simulated ? simulated("allocated_bytes") >> 10 : nvidia_kib("--query-compute-apps=pid,used_memory", getpid())};
  fprintf(stderr, "%6s: heap %ld KiB  resident %ld KiB  device ", moment, usage.heap, usage.resident);
  fprintf(stderr, usage.device < 0 ? "unknown" : "%ld KiB", usage.device);
  // Only shown, as it counts other processes too.
  long whole = nvidia_kib("--query-gpu=index,memory.used", device);
  fprintf(stderr, whole < 0 ? "\n" : "  (whole GPU %ld KiB)\n", whole);
  return usage;
}

static struct usage work_for(double seconds, const char *moment) {
  deadline = omp_get_wtime() + seconds;
  pthread_barrier_wait(&barrier);
  pthread_barrier_wait(&barrier);
  return measure(moment);
}

static void soak(double seconds) {
  static struct worker workers[THREADS];
  pthread_t threads[THREADS];
  CHECK(seconds > 0 && !pthread_barrier_init(&barrier, NULL, THREADS + 1));
  for (int i = 0; i < THREADS; i++) {
    workers[i].seed = i;
    CHECK(!pthread_create(&threads[i], NULL, work, &workers[i]));
  }
  // Threads, streams and the driver's own caches come into being in the first part.
  struct usage start = work_for(0.2 * seconds, "start");
  work_for(0.4 * seconds, "middle");
  struct usage end = work_for(0.4 * seconds, "end");
  is_over = 1;
  pthread_barrier_wait(&barrier);
  struct worker all = {0};
  for (int i = 0; i < THREADS; i++) {
    pthread_join(threads[i], NULL);
    all.checked += workers[i].checked;
    for (int task = 0; task < TASKS; task++) all.done[task] += workers[i].done[task];
  }
  for (int task = 0; task < TASKS; task++) fprintf(stderr, "%12ld %s\n", all.done[task], NAMES[task]);
  fprintf(stderr, "%12ld MiB checked\n", all.checked / MIB);
  // Each stream that is in use at once can still come to own 4 MiB of pinned memory, which the simulator counts.
  long streams = (THREADS + 8) * (4 << 10);
  CHECK(end.heap <= start.heap + (4 << 10));
  CHECK(end.resident <= start.resident + streams);
  CHECK(start.device < 0 || end.device <= start.device + (dlsym(RTLD_DEFAULT, "amd_sim_get") ? streams : 32 << 10));
  CHECK(!PRESENT(table));
}

static void exhaust(int is_cpu) {
  struct worker self = {0};
  unsigned *words = filled(1000, 1);
  map_array(&self, largest, 2);
#pragma omp target enter data map(to : words[0 : 1000])
  // On the CPU a limit makes memory run out, and the program's own heap needs what is left.
  rlim_t limit = (own_kib("VmData:") << 10) + 1024L * MIB;
  CHECK(!is_cpu || !setrlimit(RLIMIT_DATA, &(struct rlimit){limit, limit}));
  void *blocks[256];
  long count = 0, taken = 0, smallest = is_cpu ? 48 * MIB : MIB;
  for (long bytes = smallest << 18; bytes >= smallest;) {
    CHECK(count < 256);
    if ((blocks[count] = omp_target_alloc(bytes, device))) count++, taken += bytes;
    else bytes /= 2;
  }
  fprintf(stderr, "ran out after %ld MiB\n", taken / MIB);
  CHECK(count > 0);
  add(words, 1000, 4);
  omp_target_free(blocks[0], device);
  CHECK(blocks[0] = omp_target_alloc(smallest, device));
  while (count) omp_target_free(blocks[--count], device);
#pragma omp target exit data map(from : words[0 : 1000])
  check_and_free(&self, words, 1000, 1, 4);
  for (int task = 0; task < TASKS; task++) WORK[task](&self, largest, task);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  // Left to itself, malloc keeps more and more freed memory for each thread.
  mallopt(M_MMAP_THRESHOLD, 128 << 10);
  check_offloading();
  // libomp fails an assertion if other threads form teams while it starts its helpers.
#pragma omp target nowait
  {}
#pragma omp taskwait
  device = omp_get_default_device(), host = omp_get_initial_device();
  int kind;
#pragma omp target map(from : kind)
  kind = COMPILED_FOR;
  // The simulator is slow, and libomp has few threads to give to the teams of so many regions.
  largest = kind == NVIDIA ? 8 * MIB : MIB / 2, teams = kind == NVIDIA ? 8 : kind == AMD ? 2 : 1;
  for (int i = 0; i < TABLE; i++) table[i] = 3 * i;
  strcmp(argv[1], "exhaust") ? soak(atof(argv[1])) : exhaust(kind == CPU);
  puts("ok");
}
