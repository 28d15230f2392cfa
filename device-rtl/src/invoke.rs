//! Calls through pointers: to the function that clang made of a parallel region, and to `indirect` functions.

use core::ptr::with_exposed_provenance;

use crate::settings::Failure;
use crate::{Opaque, arch, report};

pub const MAX_ARGUMENTS: usize = 64;

/// # Safety
/// `region` takes two pointers to numbers, and then `arguments`.
pub unsafe fn invoke(region: Opaque, arguments: &[Opaque]) {
    // A GPU's calls must match in the number of parameters, so there is a case for each.
    macro_rules! cases {
        (@type $index:literal) => { Opaque };
        ([$($given:literal)*]) => {
            if arguments.len() == <[usize]>::len(&[$($given),*]) {
                type Region = extern "C" fn(&i32, &i32 $(, cases!(@type $given))*);
                // SAFETY: by the caller's promise.
                let region = unsafe { core::mem::transmute::<Opaque, Region>(region) };
                return region(&0, &0 $(, arguments[$given])*);
            }
        };
        ([$($given:literal)*] $next:literal $($rest:literal)*) => {
            cases!([$($given)*]);
            cases!([$($given)* $next] $($rest)*);
        };
    }
    cases!([] 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37
        38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63);
    too_many()
}

pub fn too_many() -> ! {
    report::fail(Failure::TooManyVariables)
}

/// The device's address for the host's address of a function. Any other is taken to be the device's already.
#[unsafe(no_mangle)]
extern "C" fn __llvm_omp_indirect_call_lookup(function: Opaque) -> Opaque {
    let settings = arch::settings();
    let pairs = with_exposed_provenance::<[Opaque; 2]>(settings.indirect_calls as usize);
    let (mut low, mut high) = (0, settings.indirect_count as usize);
    while low < high {
        let middle = (low + high) / 2;
        // SAFETY: the host has put that many there.
        let [on_host, on_device] = unsafe { pairs.add(middle).read() };
        if on_host == function {
            return on_device;
        }
        (low, high) = if on_host < function { (middle + 1, high) } else { (low, middle) };
    }
    function
}
