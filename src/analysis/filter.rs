//! Which images and kernels are wanted.

use crate::image::{Image, Kernel, Target};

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
