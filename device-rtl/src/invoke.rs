//! Calls the function that clang made of a parallel region, which has a parameter for each variable that it uses.

use crate::{Opaque, report};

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
    report::fail(c"a parallel region uses more than 64 outer variables; gather some in a struct")
}
