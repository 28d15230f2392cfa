//! Work on many images of one file.

use std::collections::HashMap;
use std::hash::Hash;

use rayon::prelude::*;

use crate::image::{Compression, Image, Kernel, Problem, Target};

/// Up to this many inflated bytes, a file's images are all read even where headers would do.
const ALWAYS_VERIFIED: u64 = 32 << 20;

/// Maps images in parallel and in order, inflating a stream that several of them share only once.
pub fn map<T: Send>(images: &[(usize, &Image)], work: impl Fn(usize, &Image) -> T + Sync) -> Vec<T> {
    let streams: Vec<_> = images.chunk_by(|(_, a), (_, b)| a.shares_stream_with(b)).collect();
    let map_stream = |stream: &[(usize, &Image)]| {
        let _inflated = stream.first().and_then(|(_, image)| image.hold_stream());
        stream.par_iter().map(|&(index, image)| work(index, image)).collect::<Vec<_>>()
    };
    streams.into_par_iter().flat_map_iter(map_stream).collect()
}

/// Finds the damage that headers do not show, in a small file or when asked to look `deep`.
pub fn verify(images: &[Image], deep: bool) -> Vec<Problem> {
    let is_unchecked =
        |image: &Image| (image.in_fatbin || image.compression() != Compression::None) && !image.scrambled;
    let unchecked: Vec<_> = images.iter().enumerate().filter(|(_, image)| is_unchecked(image)).collect();
    if !deep
        && unchecked.iter().fold(0, |sum: u64, (_, image)| sum.saturating_add(image.size())) > ALWAYS_VERIFIED
    {
        return Vec::new();
    }
    let mut problems: Vec<_> =
        map(&unchecked, |_, image| image.verify().err()).into_iter().flatten().collect();
    problems.dedup();
    problems
}

/// The images of each container, and each bare image by itself, with their indices.
pub fn by_container(images: &[Image]) -> Vec<Vec<(usize, &Image)>> {
    grouped(images.iter().enumerate(), |&(index, image)| image.container().ok_or(index))
}

/// Groups items by a key, in the order in which each key first appears.
pub fn grouped<T, K: Eq + Hash>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    let mut group_of = HashMap::new();
    for item in items {
        let group = *group_of.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(group + 1), Vec::new);
        groups[group].push(item);
    }
    groups
}

/// Which images and kernels are wanted.
#[derive(Default)]
pub struct Filter {
    pub targets: Vec<Target>,
    pub kernel: Option<String>,
}

impl Filter {
    pub fn is_set(&self) -> bool {
        !self.targets.is_empty() || self.kernel.is_some()
    }

    pub fn keeps(&self, image: &Image) -> bool {
        self.targets.is_empty() || self.targets.contains(image.target())
    }

    /// A pattern is a part of the symbol or of the demangled name, in which `*` stands for any text.
    pub fn keeps_kernel(&self, kernel: &Kernel) -> bool {
        let Some(pattern) = &self.kernel else { return true };
        let matches = |name: &str| {
            pattern.split('*').try_fold(name, |rest, part| Some(rest.split_once(part)?.1)).is_some()
        };
        matches(&kernel.name) || matches(&kernel.demangled)
    }
}
