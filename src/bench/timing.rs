//! Repeats a piece of work, and sums up its times.

use std::time::{Duration, Instant};

use serde::{Serialize, Serializer};

use crate::runtime::Result;

const WARM_UP: usize = 2;
const FEWEST_SAMPLES: usize = 9;
const MOST_SAMPLES: usize = 5000;
/// Sampling goes on for this long, within those bounds.
const ENOUGH_TIME: Duration = Duration::from_millis(150);

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Timing {
    #[serde(rename = "median_ns", serialize_with = "nanoseconds")]
    pub median: Duration,
    /// The interquartile range.
    #[serde(rename = "spread_ns", serialize_with = "nanoseconds")]
    pub spread: Duration,
    #[serde(rename = "min_ns", serialize_with = "nanoseconds")]
    pub min: Duration,
    #[serde(rename = "max_ns", serialize_with = "nanoseconds")]
    pub max: Duration,
    pub samples: usize,
}

fn nanoseconds<S: Serializer>(time: &Duration, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.serialize_u64(time.as_nanos() as u64)
}

impl Timing {
    /// `None` without samples.
    pub fn of(mut times: Vec<Duration>) -> Option<Self> {
        times.sort_unstable();
        let (min, max, samples) = (*times.first()?, *times.last()?, times.len());
        let median = (times[(samples - 1) / 2] + times[samples / 2]) / 2;
        Some(Self { median, spread: times[samples * 3 / 4] - times[samples / 4], min, max, samples })
    }

    pub(super) fn once(time: Duration) -> Self {
        Self { median: time, spread: Duration::ZERO, min: time, max: time, samples: 1 }
    }

    /// Times `work`, which does `batch` things, and gives the time for one of them.
    pub(super) fn measure(batch: u32, mut work: impl FnMut() -> Result<()>) -> Result<Self> {
        (0..WARM_UP).try_for_each(|_| work())?;
        let mut times = Vec::with_capacity(MOST_SAMPLES);
        let begun = Instant::now();
        while times.len() < FEWEST_SAMPLES || (times.len() < MOST_SAMPLES && begun.elapsed() < ENOUGH_TIME) {
            let start = Instant::now();
            work()?;
            times.push(start.elapsed() / batch);
        }
        Ok(Self::of(times).expect("there are several samples"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_outlier_moves_neither_median_nor_spread() {
        let timing = Timing::of([5, 1, 1000, 3, 2, 4, 7, 6].map(Duration::from_secs).to_vec()).unwrap();
        assert_eq!(
            (timing.median.as_millis(), timing.spread.as_secs(), timing.max.as_secs()),
            (4500, 4, 1000)
        );
        assert_eq!(Timing::of(Vec::new()), None);
    }
}
