//! Images that `-fopenmp-target-jit` has left as bitcode. An installed clang compiles each once, and the result is kept.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_128;

use crate::compat::{self, Vendor, drivers};
use crate::image::{Binary, Image, Kind, Version};
use crate::omp::abi::{LLVM_VERSIONS, version_of_program};
use crate::omp::report;
use crate::runtime::{DeviceInfo, Error, ErrorKind, Result};
use crate::text::{self, printable, shown};
use crate::user_cache;

const COMPILER_VARIABLE: &str = "OMPTGT_JIT_COMPILER";
/// 7.3, the first with `alloca`. A later version would shut out drivers for no gain.
const OLDEST_PTX: u32 = 73;
/// The link has optimised it already.
const COMMON_FLAGS: [&str; 8] =
    ["-O3", "-Xclang", "-disable-llvm-passes", "-nogpulib", "-nostdlib", "-Qunused-arguments", "-w", "-xir"];

/// The one among these images that is bitcode for the device.
pub(super) fn fitting<'a>(images: &'a [Image], device: &DeviceInfo) -> Option<&'a Image> {
    compat::choose(images.iter().filter(|image| image.kind() == Kind::Bitcode), &device.platform()).image
}

/// For NVIDIA the result is PTX, so that no toolkit is needed, and the driver finishes it for its own chip.
fn flags(image: &Image) -> Vec<String> {
    let target = image.target();
    match Vendor::of(target) {
        Vendor::Nvidia => {
            let needed = drivers::cuda_for_target(target);
            let is_enough =
                |ptx: &u32| Some(drivers::cuda_for_ptx(Version::new(ptx / 10, ptx % 10))) >= needed;
            let ptx = format!("--cuda-feature=+ptx{}", (OLDEST_PTX..).find(is_enough).unwrap_or(OLDEST_PTX));
            vec!["--target=nvptx64-nvidia-cuda".into(), format!("-march={target}"), ptx, "-S".into()]
        }
        // That pass can turn a test of one bit into its opposite.
        _ => vec![
            "--target=amdgcn-amd-amdhsa".into(),
            format!("-mcpu={target}"),
            "-mllvm=-disable-peephole".into(),
        ],
    }
}

/// The program's own version comes first. A later one reads its bitcode too, but takes clang 19's kernels for NVIDIA's.
fn compilers() -> Vec<OsString> {
    let versions = version_of_program().unwrap_or(*LLVM_VERSIONS.start())..=*LLVM_VERSIONS.end();
    let usual = || versions.map(|n| format!("clang-{n}").into()).chain(["clang".into()]).collect();
    env::var_os(COMPILER_VARIABLE).filter(|name| !name.is_empty()).map_or_else(usual, |name| vec![name])
}

fn run_compiler(bitcode: &[u8], flags: &[String]) -> io::Result<Vec<u8>> {
    let (folder, compilers) = (tempfile::tempdir()?, compilers());
    let [input, output] = ["image.bc", "image"].map(|name| folder.path().join(name));
    fs::write(&input, bitcode)?;
    for compiler in &compilers {
        let mut command = Command::new(compiler);
        command.args(flags).args(COMMON_FLAGS).arg(&input).arg("-o").arg(&output).stdin(Stdio::null());
        let run = match command.output() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            run => run?,
        };
        if run.status.success() {
            return fs::read(output);
        }
        let message = String::from_utf8_lossy(&run.stderr);
        let cause = printable(message.lines().next().unwrap_or_default());
        return Err(io::Error::other(format!("{} failed with {}: {cause}", shown(compiler), run.status)));
    }
    Err(io::Error::other(format!("none of {} was found", text::list(compilers.iter().map(shown)))))
}

fn only_image(bytes: Vec<u8>) -> Option<Image> {
    let binary = Binary::read(bytes).ok()?;
    binary.images().first().filter(|image| binary.problems().is_empty() && image.code().is_ok()).cloned()
}

fn keep(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

pub(super) fn compile(image: &Image) -> Result<Image> {
    let (bitcode, flags) = (image.bytes()?, flags(image));
    let name = format!("{:032x}", xxh3_128(&[flags.concat().as_bytes(), &bitcode].concat()));
    let path = user_cache::folder().map(|folder| folder.join("jit").join(name));
    if let Some(kept) = path.as_ref().and_then(|path| only_image(fs::read(path).ok()?)) {
        return Ok(kept);
    }
    let refusal = |cause: &dyn std::fmt::Display| {
        let fix = format!("install the clang that built the program, or name it in {COMPILER_VARIABLE}");
        let message = format!("its bitcode for {} cannot be compiled: {cause}\nfix: {fix}", image.target());
        Error::new(ErrorKind::InvalidImage, message)
    };
    let bytes = run_compiler(&bitcode, &flags).map_err(|error| refusal(&error))?;
    let compiled = only_image(bytes.clone()).ok_or_else(|| refusal(&"the compiler's output is no image"))?;
    if let Some((path, Err(error))) = path.as_ref().map(|path| (path, keep(path, &bytes))) {
        report::warn(format_args!("the compiled bitcode cannot be kept as {}: {error}", shown(path)));
    }
    Ok(compiled)
}
