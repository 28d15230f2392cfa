//! Runs the tests of `tests/openmp`, which build C and C++ programs with a given clang.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::device_rtl::Tools;

#[derive(clap::Args)]
pub struct Args {
    /// The compilers, each of LLVM 19 to 23
    #[arg(long, value_name = "PROGRAM", default_value = "clang-19")]
    clang: Vec<String>,
    /// A GPU to build for and run on, such as sm_90 or gfx90a [default: the CPU]
    #[arg(long, value_name = "TARGET")]
    arch: Option<String>,
    /// Link our device runtime instead of LLVM's, and test it too; this needs clang 22 or 23
    #[arg(long, requires = "arch")]
    device_runtime: bool,
    /// A compiler whose omp.h and libomp serve those that lack their own
    #[arg(long, value_name = "PROGRAM", default_value = "clang-19")]
    libomp_of: String,
    /// Another clang to link with, for one that lacks the tools for offload
    #[arg(long, value_name = "PROGRAM")]
    link_with: Option<String>,
    /// A further flag for the compiler, such as --cuda-path=DIR
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    flag: Vec<String>,
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
}

pub fn test(args: &Args) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(crate::project_root());
    let prefix = crate::project_root().join("target/openmp").components().collect::<PathBuf>();
    crate::install::install_into(&prefix, "dev")?;
    if args.device_runtime {
        crate::install::install_device_runtime(&Tools::require()?, &prefix)?;
    }
    for clang in &args.clang {
        let mut flags = match args.arch.as_deref().filter(|_| args.device_runtime) {
            Some(arch) => our_flags(&sh, arch, clang, &prefix)?,
            None => llvm_flags(&sh, args, &prefix)?,
        };
        flags.extend(args.flag.iter().cloned());
        let flags = flags.join("\n");
        let (cargo, filters) = (env!("CARGO"), &args.filters);
        eprintln!("{clang} for {}", args.arch.as_deref().unwrap_or("the CPU"));
        cmd!(sh, "{cargo} test --locked -p omptgt -p libomptarget --test openmp -- --ignored {filters...}")
            .args(skipped_tests(args).map(|name| format!("--skip={name}")))
            .envs([("OMPTGT_TEST_CLANG", clang), ("OMPTGT_TEST_FLAGS", &flags)])
            .env("OMPTGT_TEST_ARCH", args.arch.as_deref().unwrap_or_default())
            .env("OMPTGT_TEST_LINKER", args.link_with.as_ref().unwrap_or(clang))
            .env("OMPTGT_TEST_PREFIX", &prefix)
            .run()?;
    }
    Ok(())
}

fn skipped_tests(args: &Args) -> impl Iterator<Item = &'static str> {
    [
        ("on_the_cpu::", args.arch.is_some()),
        ("on_a_gpu_", args.arch.is_none()),
        ("on_nvidia_run", !args.arch.as_ref().is_some_and(|arch| arch.starts_with("sm_"))),
        ("device_runtime::", !args.device_runtime),
        ("_on_amd_is_", !args.arch.as_ref().is_some_and(|arch| arch.starts_with("gfx"))),
        ("assembly::", !args.device_runtime),
        // Our device runtime is for GPUs alone.
        ("right_on_the_cpu", args.device_runtime),
        // Our flags put our own run path in front of the one that this test plants.
        ("exec_wins_over_a_run_path", args.device_runtime),
    ]
    .into_iter()
    .filter_map(|(name, is_skipped)| is_skipped.then_some(name))
}

fn our_flags(sh: &Shell, arch: &str, clang: &str, prefix: &Path) -> Result<Vec<String>> {
    let omptgt = prefix.join("bin/omptgt");
    Ok(cmd!(sh, "{omptgt} flags --target {arch} --compiler {clang}")
        .read()?
        .split(' ')
        .map(Into::into)
        .collect())
}

fn llvm_flags(sh: &Shell, args: &Args, prefix: &Path) -> Result<Vec<String>> {
    let donor = &args.libomp_of;
    let resources = PathBuf::from(cmd!(sh, "{donor} -print-resource-dir").read()?);
    let libraries = resources.ancestors().nth(2).context("clang's resource folder is not in lib/clang")?;
    // Only these, since the rest of that folder belongs to one version of clang.
    let borrowed = sh.create_dir(prefix.join("libomp"))?;
    for file in
        [resources.join("include/omp.h"), resources.join("include/omp-tools.h"), libraries.join("libomp.so")]
    {
        sh.copy_file(&file, &borrowed)
            .with_context(|| format!("{donor} lacks libomp; install its -dev package"))?;
    }
    // Clang 20 links the GPUs' device runtime even for the CPU, and conda-forge's has none.
    let stand_in = borrowed.join("libomptarget.devicertl.a");
    if args.arch.is_none() {
        sh.write_file(stand_in, "!<arch>\n")?
    } else {
        sh.remove_path(stand_in)?
    }
    let mut flags = vec![format!("-idirafter{}", borrowed.display()), format!("-L{}", borrowed.display())];
    match args.arch.as_deref() {
        None => flags.push(format!("-fopenmp-targets={}-unknown-linux-gnu", std::env::consts::ARCH)),
        Some(arch) => flags.extend([format!("--offload-arch={arch}"), "-foffload-lto".into()]),
    }
    if args.arch.as_ref().is_some_and(|arch| arch.starts_with("gfx")) {
        // The programs need no maths library, and so no ROCm; but this flag also drops the device runtime.
        flags.extend(["-nogpulib", "-lomptarget.devicertl"].map(Into::into));
    }
    Ok(flags)
}
