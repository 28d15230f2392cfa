//! `mod` and `modulo` of reals, for which flang calls its runtime. Both are exact, as on the host.

use crate::settings::Failure;
use crate::{Opaque, report};

/// With the sign of `value`. Every step is exact, which a division would not be.
fn remainder(value: f64, divisor: f64) -> f64 {
    if divisor == 0.0 {
        report::fail(Failure::ModuloByZero);
    }
    if !value.is_finite() || divisor.is_nan() {
        return f64::NAN;
    }
    let (mut rest, unit) = (value.abs(), divisor.abs());
    let mut multiple = unit;
    while multiple * 2.0 <= rest {
        multiple *= 2.0;
    }
    while rest >= unit {
        rest -= if rest >= multiple { multiple } else { 0.0 };
        multiple *= 0.5;
    }
    rest.copysign(value)
}

macro_rules! entry_points {
    ($($real:ty: $mod:ident, $modulo:ident;)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $mod(value: $real, divisor: $real, _file: Opaque, _line: i32) -> $real {
            remainder(value.into(), divisor.into()) as $real
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $modulo(value: $real, divisor: $real, file: Opaque, line: i32) -> $real {
            let rest = $mod(value, divisor, file, line);
            if rest != 0.0 && (rest < 0.0) != (divisor < 0.0) { rest + divisor } else { rest.copysign(divisor) }
        }
    )*};
}

entry_points! {
    f32: _FortranAModReal4, _FortranAModuloReal4;
    f64: _FortranAModReal8, _FortranAModuloReal8;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remainders_are_those_of_the_host() {
        let (mut random, file) = (fastrand::Rng::with_seed(1), core::ptr::null_mut());
        for _ in 0..2000 {
            let [value, divisor] = [(); 2].map(|()| f64::from_bits(random.u64(..)));
            let (found, expected) = (_FortranAModReal8(value, divisor, file, 0), value % divisor);
            assert!(found == expected || found.is_nan() && expected.is_nan(), "{value:e} {divisor:e}");
        }
        let cases = [(7.5, 2.0), (-7.5, 2.0), (7.5, -2.0), (-8.0, 2.0)];
        assert_eq!(
            cases.map(|(value, divisor)| _FortranAModuloReal4(value, divisor, file, 0)),
            [1.5, 0.5, -0.5, 0.0]
        );
    }
}
