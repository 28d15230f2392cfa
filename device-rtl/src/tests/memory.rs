use super::*;
use crate::allocator::*;
use crate::heap::Heap;
use crate::scratch::{__kmpc_alloc_shared, __kmpc_free_shared};

#[test]
fn blocks_of_the_heap_never_overlap_and_are_used_again() {
    let mut memory = vec![0u128; 4096];
    let (heap, heap_size) = (memory.as_mut_ptr().expose_provenance() as u64, size_of_val(&*memory) as u64);
    let (settings, heap) = (&Settings { heap, heap_size, ..SETTINGS }, &Heap::new());
    std::thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed.into());
                for _ in 0..2000 {
                    let blocks = [(); 3].map(|()| random.usize(1..600)).map(|size| {
                        let block = heap.allocate(settings, size);
                        assert!(!block.is_null() && block.addr().is_multiple_of(16));
                        unsafe { block.write_bytes(seed, size) };
                        (block, size)
                    });
                    for (block, size) in blocks {
                        assert_eq!(unsafe { std::slice::from_raw_parts(block, size) }, vec![seed; size]);
                        unsafe { heap.release(settings, block) };
                    }
                }
            });
        }
    });
    assert!([1 << 16, usize::MAX].iter().all(|&size| heap.allocate(settings, size).is_null()));
}

#[test]
fn shared_variables_spill_to_the_heap_and_give_their_room_back() {
    Kernel { mode: Mode::Generic, ..Kernel::spmd(1, 4) }.run(|| unsafe {
        let sizes = [24, 1500, 1500, 8];
        let blocks = sizes.map(|size| __kmpc_alloc_shared(size));
        (0..4).for_each(|at| blocks[at].write_bytes(at as u8, sizes[at]));
        for at in (0..4).rev() {
            assert_eq!(std::slice::from_raw_parts(blocks[at], sizes[at]), vec![at as u8; sizes[at]]);
            __kmpc_free_shared(blocks[at], sizes[at]);
        }
        assert_eq!(__kmpc_alloc_shared(8), blocks[0]);
    });
}

#[test]
fn an_allocator_keeps_its_alignment_and_its_pool() {
    Kernel::spmd(1, 1).run(|| unsafe {
        let traits = [(ALIGNMENT, 256), (POOL_SIZE, 1000), (FALLBACK, TO_NULL)]
            .map(|(key, value)| Trait { key, value });
        let pool = omp_init_allocator(0, 3, traits.as_ptr());
        let block = omp_aligned_calloc(1, 100, 6, pool);
        assert!(block.addr().is_multiple_of(256) && *block.add(599) == 0 && omp_alloc(600, pool).is_null());
        *block.add(99) = 7;
        let block = omp_realloc(block, 100, 0, pool);
        let second = omp_alloc(900, pool);
        assert!(*block.add(99) == 7 && !second.is_null());
        omp_free(block, pool);
        omp_free(second, pool);
        omp_destroy_allocator(pool);
    });
}
