// `malloc` and the allocators. Run it with a heap of 16 MiB, which is used many times over.
#include "common.h"

static void heap(void) {
#pragma omp target teams distribute parallel for num_teams(2) thread_limit(40)
  for (int i = 0; i < 2000; i++) {
    int len = 1 + i * 37 % 5000;
    volatile int *block = malloc(len * sizeof(int));
    assert(block && (size_t)block % 16 == 0);
    block[0] = block[len - 1] = i;
    assert(block[0] == i && block[len - 1] == i);
    free((void *)block);
  }
#pragma omp target
  {
    void *volatile block = malloc(1L << 40);
    assert(!block);
  }
}

static void allocators(void) {
#pragma omp target
  {
    omp_alloctrait_t traits[] = {{omp_atk_alignment, 256}, {omp_atk_pool_size, 1000}, {omp_atk_fallback, omp_atv_null_fb}};
    omp_allocator_handle_t pool = omp_init_allocator(omp_default_mem_space, 3, traits);
    char *first = omp_calloc(100, 6, pool);
    assert(first && (size_t)first % 256 == 0 && first[599] == 0 && !omp_alloc(600, pool));
    first[99] = 7;
    first = omp_realloc(first, 100, omp_null_allocator, pool);
    assert(first && (size_t)first % 256 == 0 && first[99] == 7);
    omp_set_default_allocator(pool);
    void *second = omp_aligned_alloc(1024, 900, omp_null_allocator);
    assert(second && (size_t)second % 1024 == 0 && !omp_alloc(1, omp_null_allocator));
    omp_free(first, pool), omp_free(second, omp_null_allocator);
    omp_set_default_allocator(omp_default_mem_alloc);
    omp_destroy_allocator(pool);
    assert(!omp_alloc(0, omp_default_mem_alloc));
  }
}

int main(void) {
  RUN(heap), RUN(allocators);
  return finish();
}
