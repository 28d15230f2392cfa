// The omp_target_* routines, the device queries, the allocators and interop.
#include "check.h"

void *llvm_omp_target_lock_mem(void *, size_t, int);
void llvm_omp_target_unlock_mem(void *, int);
const char *omp_get_uid_from_device(int);
int omp_get_device_from_uid(const char *);

static int host, last;

static void queries(void) {
  CHECK(last >= 0 && host == last + 1);
  for (int device = 0; device <= host; device++) {
    int number = -1, x = 0;
#pragma omp target device(device) map(from : number)
    number = omp_get_device_num();
    CHECK(number == device && omp_get_device_from_uid(omp_get_uid_from_device(device)) == device);
    CHECK(omp_target_is_present(&x, device) == (device == host));
  }
  CHECK(!omp_target_alloc(0, 0) && !omp_target_alloc(4, host + 1) && !omp_target_alloc((size_t)1 << 60, 0));
}

static void copies(void) {
  int in[4] = {1, 2, 3, 4}, out[4] = {0};
  int *first = omp_target_alloc(sizeof in, 0), *second = omp_target_alloc(sizeof in, last);
  CHECK(omp_target_memset(second, 0xff, sizeof in, last) == second);
  CHECK(!omp_target_memcpy(first, in, sizeof in, 0, 0, 0, host));
  CHECK(!omp_target_memcpy(second, first, 8, 4, 8, last, 0));
  CHECK(!omp_target_memcpy(out, second, sizeof in, 0, 0, host, last));
  CHECK(out[0] == -1 && out[1] == 3 && out[2] == 4 && out[3] == -1);
  CHECK(omp_target_memcpy(NULL, in, 4, 0, 0, 0, host) && omp_target_memcpy(first, in, 4, 0, 0, host + 1, host));
  omp_target_free(first, 0), omp_target_free(second, last), omp_target_free(NULL, 0);
}

static void rectangles(void) {
  int in[3][4], out[2][2] = {0}, *there = omp_target_alloc(sizeof(int[5][5]), 0);
  for (int i = 0; i < 12; i++) in[i / 4][i % 4] = i;
  size_t volume[] = {2, 2}, zero[] = {0, 0}, from[] = {1, 2}, at[] = {3, 1}, in_size[] = {3, 4}, size[] = {5, 5};
  CHECK(!omp_target_memcpy_rect(there, in, sizeof(int), 2, volume, at, from, size, in_size, 0, host));
  CHECK(!omp_target_memcpy_rect(out, there, sizeof(int), 2, volume, zero, at, volume, size, host, 0));
  CHECK(out[0][0] == 6 && out[0][1] == 7 && out[1][0] == 10 && out[1][1] == 11);
  CHECK(omp_target_memcpy_rect(there, in, sizeof(int), 2, volume, at, at, size, in_size, 0, host));
  CHECK(omp_target_memcpy_rect(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, host) >= 3);
  omp_target_free(there, 0);
}

static void asynchronous_copies(void) {
  int in = 0, out = 0, *there = omp_target_alloc(sizeof in, 0);
  omp_depend_t order;
#pragma omp depobj(order) depend(inout : in)
#pragma omp parallel num_threads(2)
#pragma omp single
  {
#pragma omp task depend(depobj : order) shared(in)
    {
      for (double end = omp_get_wtime() + 0.02; omp_get_wtime() < end;) {}
      in = 7;
    }
    CHECK(!omp_target_memcpy_async(there, &in, sizeof in, 0, 0, 0, host, 1, &order));
    CHECK(!omp_target_memcpy_async(&out, there, sizeof in, 0, 0, host, 0, 1, &order));
#pragma omp taskwait
  }
  CHECK(out == 7);
  omp_target_free(there, 0);
}

static void associations(void) {
  int a[2] = {1, 2}, *there = omp_target_alloc(4 * sizeof(int), 0);
  CHECK(!omp_target_associate_ptr(a, there, sizeof a, 8, 0) && !omp_target_associate_ptr(a, there, sizeof a, 8, 0));
  CHECK(omp_target_associate_ptr(a, there, sizeof a, 0, 0) && omp_get_mapped_ptr(&a[1], 0) == there + 3);
#pragma omp target map(tofrom : a)
  a[1] = 9;
#pragma omp target exit data map(delete : a)
  CHECK(a[1] == 2 && on_device(&a[1]) == 9);
  CHECK(!omp_target_disassociate_ptr(a, 0) && !PRESENT(a) && omp_target_disassociate_ptr(a, 0));
  omp_target_free(there, 0);
}

// Large enough for the path that copies pinned memory directly.
enum { PINNED = 1 << 18 };

static void round_trip(int *p) {
  p[0] = 1, p[PINNED - 1] = 2;
#pragma omp target map(tofrom : p[0 : PINNED])
  p[PINNED - 1] += p[0];
  CHECK(p[PINNED - 1] == 3);
}

static void allocators(void) {
  omp_allocator_handle_t both[] = {llvm_omp_target_host_mem_alloc, llvm_omp_target_shared_mem_alloc};
  for (int i = 0; i < 2; i++) {
    int *p = omp_alloc(PINNED * sizeof(int), both[i]);
    CHECK(p && omp_target_is_accessible(p, PINNED * sizeof(int), 0));
    round_trip(p);
#pragma omp target is_device_ptr(p)
    p[0] += 4;
    CHECK(p[0] == 5);
    omp_free(p, both[i]);
  }
  int *own = malloc(PINNED * sizeof(int));
  int *seen = llvm_omp_target_lock_mem(own, PINNED * sizeof(int), 0);
  round_trip(own);
#pragma omp target is_device_ptr(seen)
  seen[0] += 4;
  CHECK(own[0] == 5);
  llvm_omp_target_unlock_mem(own, 0);
  free(own);
}

static void interop(void) {
  omp_interop_t object = omp_interop_none;
  int code = -9, x = 0;
#pragma omp target map(from : x) depend(out : x) nowait
  x = 1;
#pragma omp interop init(targetsync : object) device(last) depend(in : x)
  CHECK(x == 1 && object != omp_interop_none);
  CHECK(omp_get_interop_int(object, omp_ipr_device_num, &code) == last && code == omp_irc_success);
  CHECK(!omp_get_interop_int(object, omp_ipr_vendor_name, &code) && code == omp_irc_type_str);
  CHECK(!omp_get_interop_ptr(object, (omp_interop_property_t)-10, &code) && code == omp_irc_out_of_range);
  CHECK(!strcmp(omp_get_interop_rc_desc(object, code), "there is no such property"));
  int is_cuda = !strcmp(omp_get_interop_str(object, omp_ipr_vendor_name, NULL), "nvidia");
  CHECK((omp_get_interop_ptr(object, omp_ipr_targetsync, &code) != NULL) == is_cuda);
  CHECK(code == (is_cuda ? omp_irc_success : omp_irc_no_value));
#pragma omp interop use(object)
#pragma omp interop destroy(object)
  CHECK(object == omp_interop_none);
}

int main(void) {
  host = omp_get_initial_device(), last = omp_get_num_devices() - 1;
  queries();
  copies();
  rectangles();
  asynchronous_copies();
  associations();
  allocators();
  interop();
  puts("ok");
}
