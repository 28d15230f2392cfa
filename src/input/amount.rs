//! Sizes, counts and times as people type them.

use std::time::Duration;

use crate::text::printable;

/// Reads `1000`, `64K`, `1.5M` or `2GiB`, in which K, M, G and T are powers of 1024.
pub fn count(text: &str) -> Result<u64, String> {
    let upper = text.trim().to_uppercase();
    let number = upper.strip_suffix("IB").or(upper.strip_suffix('B')).unwrap_or(&upper);
    let power =
        ['K', 'M', 'G', 'T'].iter().position(|&unit| number.ends_with(unit)).map_or(0, |index| index + 1);
    let (digits, scale) = (number[..number.len() - power.min(1)].trim(), 1u64 << (10 * power));
    let whole = digits.parse::<u64>().ok().and_then(|whole| whole.checked_mul(scale));
    let fractional = || {
        let value = digits.parse::<f64>().ok()? * scale as f64;
        (value.fract() == 0.0 && (0.0..9e15).contains(&value)).then_some(value as u64)
    };
    whole
        .or_else(fractional)
        .ok_or_else(|| format!("`{}` is not a whole number such as 1000, 64K or 1M", printable(text)))
}

/// Reads seconds, or a time with the unit `ms`, `s` or `m`.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let units = [("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("m", 60.0)];
    let (number, scale) = units
        .iter()
        .find_map(|&(unit, scale)| Some((text.strip_suffix(unit)?, scale)))
        .unwrap_or((text, 1.0));
    let time =
        number.trim().parse().ok().and_then(|number: f64| Duration::try_from_secs_f64(number * scale).ok());
    time.ok_or_else(|| format!("`{}` is not a time such as 10, 2.5s or 500ms", printable(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_take_binary_units_in_any_case() {
        assert_eq!(
            ["7", "64K", "64 kib", "1.5M", "2GB", "1e3"].map(|text| count(text).unwrap()),
            [7, 65536, 65536, 3 << 19, 2 << 30, 1000]
        );
        assert!(["", "K", "-1", "1.5", "99999999999T", "1X", "é"].iter().all(|text| count(text).is_err()));
    }

    #[test]
    fn times_default_to_seconds() {
        assert_eq!(["2", "2s", "2000ms", "0.5m"].map(|text| seconds(text).unwrap().as_secs()), [2, 2, 2, 30]);
        assert!(seconds("-1").is_err() && seconds("soon").is_err());
    }
}
