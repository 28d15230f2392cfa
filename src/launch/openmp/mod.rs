//! What it takes to build and start an OpenMP program on our runtimes.

mod flags;
mod installation;

use std::ffi::OsString;
use std::path::PathBuf;

pub use self::flags::{Build, CLANG, OLDEST_LIBOMP};
pub use self::installation::library_folder;
use crate::image::Target;
use crate::runtime;
use crate::text::{self, shown};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{soname} is not in {}", shown(folder))]
    NoLibrary { soname: String, folder: PathBuf },
    #[error("the device runtime is not in {}", shown(.0))]
    NoDeviceRuntime(PathBuf),
    #[error("the loader cannot search {}, as it has a : or ;", shown(.0))]
    Unsearchable(PathBuf),
    #[error("{} has a character that would not survive $(omptgt flags)", shown(.0))]
    UnusablePath(PathBuf),
    #[error("{0} is no GPU, and needs no device runtime")]
    NotGpu(Target),
    #[error("this machine has no GPU to build for")]
    NoGpu,
    #[error("the device runtime is for clang {CLANG} or 23 and for flang {CLANG}, and none was found as {}", text::list(tried.iter().map(shown)))]
    NoClang { tried: Vec<OsString> },
    #[error("clang {CLANG} has no omp.h, and no other LLVM's was found")]
    NoHeader,
    #[error(transparent)]
    Runtime(#[from] runtime::Error),
}
