//! The flags with which clang or flang builds a program on our device runtime and our libomptarget.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Error, library_folder};
use crate::compat::Vendor;
use crate::image::Target;
use crate::runtime::{Options, Runtime};

/// The version of clang and flang that the device runtime is made for.
pub const CLANG: u32 = 22;
/// It also answers the calls of this clang, though not those of its flang.
const NEWEST_CLANG: u32 = 23;
pub const OLDEST_LIBOMP: u32 = 19;
const AMD: &str = "amdgcn-amd-amdhsa";
const NVIDIA: &str = "nvptx64-nvidia-cuda";

/// What the optimiser must not do to flang's kernels.
const UNSOUND_FOR_FLANG: [&str; 2] = [
    // A team's variables lie on one thread's stack, so the serial code cannot be given to all threads.
    "-openmp-opt-disable-spmdization",
    // It crashes on flang's parallel regions.
    "-openmp-opt-disable-state-machine-rewrite",
];
/// Otherwise a local array is replaced by the constant that it starts as, and still read from NVIDIA's local memory.
/// Compiling without the OpenMP optimiser would prevent that too, but loses `allocate(omp_const_mem_alloc: x)`.
const KEEP_LOCAL_ARRAYS: &str = "-instcombine-max-copied-from-constant-users=0";
/// Otherwise arithmetic moves down to its use, and all that was loaded for it stays in registers until then.
const KEEP_ARITHMETIC_BY_LOADS: &str = "-instcombine-code-sinking=false";
/// Otherwise, where a bit is tested both for being set and for being clear, AMD's back end can invert one test.
const KEEP_COMPARISONS: &str = "-plugin-opt=-disable-peephole";
/// Otherwise a loop is cut for the kernel's most threads, and the runtime cannot see that those are the block's.
const KEEP_BLOCK_SIZE: &str = "-openmp-opt-disable-folding";

pub struct Build {
    /// With none, this machine's GPUs.
    pub targets: Vec<Target>,
    /// Use the device runtime that prints each call that it gets.
    pub debug: bool,
    /// The compiler, which is asked where its headers are. By default it is the clang on the search path.
    pub compiler: Option<OsString>,
}

/// A shell splits the output at spaces and expands patterns in it, and clang splits `-Wl,` at commas.
fn word(path: &Path) -> Result<&str, Error> {
    let is_plain =
        |text: &&str| !text.contains(|c: char| c.is_whitespace() || c.is_control() || "*?[,".contains(c));
    path.to_str().filter(is_plain).ok_or_else(|| Error::UnusablePath(path.into()))
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).and_then(|folder| std::path::absolute(folder).ok())
}

impl Build {
    pub fn flags(&self) -> Result<Vec<String>, Error> {
        let libraries = library_folder()?;
        let own = libraries.join("omptgt");
        let runtimes = if self.debug { own.join("debug") } else { own.clone() };
        let targets = gpus(self.targets.clone())?;
        let Compiler { resources, is_flang } = Compiler::find(self.compiler.clone())?;
        let is_newest = resources.ends_with(NEWEST_CLANG.to_string());
        let mut flags: Vec<String> = vec!["-fopenmp".into()];
        flags.extend(if is_flang { for_flang() } else { vec!["-foffload-lto".into()] });
        flags.extend(targets.iter().map(|target| format!("--offload-arch={target}")));
        // Compiling and linking each ignore some of the rest.
        flags.push(if is_flang { "-Qunused-arguments" } else { "--start-no-unused-arguments" }.into());
        for (vendor, triple) in [(Vendor::Nvidia, NVIDIA), (Vendor::Amd, AMD)] {
            if targets.iter().any(|target| Vendor::of(target) == vendor) {
                let folder = runtimes.join(triple);
                if !folder.join("libompdevice.a").is_file() {
                    return Err(Error::NoDeviceRuntime(folder));
                }
                let folder = word(&folder)?;
                // LTO's own passes are too few to fold the runtime away. A file keeps their brackets from shells.
                flags.extend(for_linker(triple, [format!("-L{folder}"), format!("@{folder}/passes")]));
                if !is_flang {
                    flags.extend(in_both_steps(triple, KEEP_BLOCK_SIZE));
                }
                flags.extend(if vendor == Vendor::Nvidia {
                    for_nvidia(folder, is_flang)?
                } else {
                    for_amd(is_flang)?
                });
            }
        }
        let (own, libraries) = (word(&own)?, word(&libraries)?);
        flags.extend(is_newest.then(|| format!("-L{own}/{NEWEST_CLANG}")));
        flags.extend([format!("-L{own}"), format!("-L{libraries}"), format!("-Wl,-rpath,{libraries}")]);
        // It has to come before libomp, and so before any file that uses it. See `device-rtl/shim/host.ll`.
        let version = if is_newest { NEWEST_CLANG } else { CLANG };
        flags.push(format!("-Wl,--push-state,--no-as-needed,-l:libomptgt-tasks.so.{version},--pop-state"));
        flags.extend(for_libomp(&resources, (!is_flang).then_some(own))?);
        flags.extend((!is_flang).then(|| "--end-no-unused-arguments".into()));
        Ok(flags)
    }
}

/// The named GPUs or else this machine's, each once.
fn gpus(mut named: Vec<Target>) -> Result<Vec<Target>, Error> {
    if named.is_empty() {
        let runtime = Runtime::new(Options::from_env()?);
        let gpus = [Vendor::Nvidia, Vendor::Amd].into_iter().flat_map(|vendor| runtime.devices_of(vendor));
        named.extend(gpus.map(|gpu| gpu.target.clone()));
    }
    let mut targets = Vec::new();
    for target in named {
        let target = match target {
            Target::Sm(sm) | Target::Compute(sm) => Target::Sm(sm),
            Target::Gfx(_) => target,
            _ => return Err(Error::NotGpu(target)),
        };
        if !targets.contains(&target) {
            targets.push(target);
        }
    }
    if targets.is_empty() {
        return Err(Error::NoGpu);
    }
    Ok(targets)
}

fn for_linker<const N: usize>(triple: &str, flags: [impl Into<String>; N]) -> Vec<String> {
    flags.into_iter().flat_map(|flag| [format!("-Xoffload-linker-{triple}"), flag.into()]).collect()
}

/// Gives an option to LLVM where clang compiles for a device, and where it links.
fn in_both_steps(triple: &str, option: &str) -> Vec<String> {
    let for_compiler = vec![format!("-Xopenmp-target={triple}"), format!("-mllvm={option}")];
    [for_compiler, for_linker(triple, [format!("-plugin-opt={option}")])].concat()
}

fn for_flang() -> Vec<String> {
    let everywhere = |option| [format!("-mllvm={option}"), format!("-Wl,--offload-opt={option}")];
    // Its default is 3.1, which has no offload.
    ["-fopenmp-version=52".into()]
        .into_iter()
        .chain(UNSOUND_FOR_FLANG.into_iter().flat_map(everywhere))
        .collect()
}

/// `runtime` is the folder with the device runtime, and with our stand-ins for some of the compilers' programs.
fn for_nvidia(runtime: &str, is_flang: bool) -> Result<Vec<String>, Error> {
    let mut flags = for_linker(NVIDIA, [format!("--cuda-path={runtime}")]);
    if is_flang {
        // flang has no flag for the toolkit, and takes the one whose ptxas is on the search path.
        flags.extend([format!("-B{runtime}/flang"), format!("-mllvm={KEEP_LOCAL_ARRAYS}")]);
        let for_lto =
            [KEEP_LOCAL_ARRAYS, KEEP_ARITHMETIC_BY_LOADS].map(|option| format!("-plugin-opt={option}"));
        flags.extend(for_linker(NVIDIA, for_lto));
        return Ok(flags);
    }
    // A build that turns LTO off again finds the device runtime through this flag.
    flags.push(format!("--libomptarget-nvptx-bc-path={runtime}"));
    flags.extend(in_both_steps(NVIDIA, KEEP_LOCAL_ARRAYS));
    flags.extend(in_both_steps(NVIDIA, KEEP_ARITHMETIC_BY_LOADS));
    if let Some(toolkit) = folder_in("CUDA_HOME").or_else(|| folder_in("CUDA_PATH")) {
        flags.push(format!("--cuda-path={}", word(&toolkit)?));
    }
    Ok(flags)
}

/// ROCm is needed only for the functions of `math.h`.
fn for_amd(is_flang: bool) -> Result<Vec<String>, Error> {
    // At -O0, the back end gets the address of flang's late stack allocations wrong, and has made a wrong `ordered`
    // loop for clang.
    let mut flags = for_linker(AMD, [if is_flang { "--lto-O3" } else { "--lto-CGO3" }, KEEP_COMPARISONS]);
    let rocm = folder_in("ROCM_PATH").unwrap_or_else(|| "/opt/rocm".into());
    let mut folders = ["amdgcn/bitcode", "lib/amdgcn/bitcode"].into_iter().map(|folder| rocm.join(folder));
    if let Some(folder) = folders.find(|folder| folder.join("ocml.bc").is_file()) {
        flags.push(format!("--rocm-device-lib-path={}", word(&folder)?));
        return Ok(flags);
    }
    flags.extend((!is_flang).then(|| format!("-Xopenmp-target={AMD}")));
    flags.push("-nogpulib".into());
    flags.extend(for_linker(AMD, ["-lompdevice"]));
    Ok(flags)
}

struct Compiler {
    resources: PathBuf,
    is_flang: bool,
}

impl Compiler {
    fn find(named: Option<OsString>) -> Result<Self, Error> {
        let identify = |program: &OsString| {
            let ask = |flag| {
                let answer = Command::new(program).arg(flag).output().ok()?.stdout;
                Some(String::from_utf8_lossy(&answer).trim().to_owned())
            };
            let resources = PathBuf::from(ask("-print-resource-dir")?);
            let is_flang = ask("--version")?.lines().next()?.contains("flang");
            let mut versions = CLANG..=if is_flang { CLANG } else { NEWEST_CLANG };
            versions
                .any(|version| resources.ends_with(version.to_string()))
                .then_some(Self { resources, is_flang })
        };
        let candidates = named
            .map_or_else(|| vec![format!("clang-{CLANG}").into(), "clang".into()], |program| vec![program]);
        candidates.iter().find_map(identify).ok_or(Error::NoClang { tried: candidates })
    }
}

/// Debian has only one version of libomp at a time, and so clang may have to borrow another's.
/// `own` is the folder with our headers for that, which flang does not need.
fn for_libomp(resources: &Path, own: Option<&str>) -> Result<Vec<String>, Error> {
    let prefix = |resources: &Path| resources.ancestors().nth(3).unwrap_or(resources).to_owned();
    let has_header = |folder: &Path| folder.join("include/omp.h").is_file();
    let others =
        (OLDEST_LIBOMP..CLANG + 4).rev().map(|n| PathBuf::from(format!("/usr/lib/llvm-{n}/lib/clang/{n}")));
    let homes = [resources.into(), prefix(resources)].into_iter().map(|home| (home, prefix(resources)));
    let (home, prefix) = homes
        .chain(others.map(|other| (other.clone(), prefix(&other))))
        .find(|(home, _)| has_header(home))
        .ok_or(Error::NoHeader)?;
    let libraries = prefix.join("lib");
    let mut flags = vec![format!("-L{}", word(&libraries)?), format!("-Wl,-rpath,{}", word(&libraries)?)];
    if let Some(own) = own.filter(|_| home != resources) {
        flags.extend([format!("-idirafter{own}/include"), format!("-idirafter{}", word(&home)?)]);
    }
    Ok(flags)
}
