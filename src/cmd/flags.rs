//! `omptgt flags`: what clang or flang needs to build a program on our device runtime and our libomptarget.

use std::ffi::OsString;

use serde_json::json;

use super::failure::{Exit, Failure, Outcome};
use super::output::Output;
use super::values::Targets;
use crate::launch::openmp::{Build, CLANG, Error, OLDEST_LIBOMP};

#[derive(clap::Args)]
#[command(after_long_help = "Use it as in: clang-22 -O2 $(omptgt flags --target sm_90) app.c. \
                             The libraries are those installed with this program, or those in OMPTGT_LIBDIR. \
                             CUDA_HOME and ROCM_PATH name toolkits that clang would not find.")]
pub struct Args {
    /// The GPUs to build for, such as sm_90, gfx90a or H100 [default: this machine's]
    #[arg(short, long, value_name = "TARGET", value_parser = Targets::parse)]
    target: Vec<Targets>,
    /// Use the device runtime that prints each call that it gets
    #[arg(long)]
    debug: bool,
    /// The clang or flang that the flags are for [default: clang-22, or else clang]
    #[arg(long, visible_alias = "clang", value_name = "PROGRAM")]
    compiler: Option<OsString>,
}

pub fn run(args: &Args, out: &mut Output) -> Outcome {
    let flags =
        Build { targets: Targets::flatten(&args.target), debug: args.debug, compiler: args.compiler.clone() }
            .flags()?;
    if out.wants_json() {
        out.json(&json!({ "flags": flags }))
    } else {
        out.line(flags.join(" "))
    }
    Ok(Exit::Success)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let failure = Self::usage(&error);
        match error {
            Error::NoLibrary { .. } | Error::NoDeviceRuntime(_) => failure.help_with_command(
                "install the libraries with `cargo xtask install --prefix DIR` in omptgt's source, and run \
                 DIR/bin/omptgt or set OMPTGT_LIBDIR=DIR/lib; the device runtime also needs LLVM 22's tools for that",
            ),
            Error::UnusablePath(_) => failure.help("name it through a link whose path has no space, comma or wildcard"),
            Error::NoGpu => failure.help("name one, as in --target sm_90"),
            Error::NoClang { .. } => failure.help_with_command(format!(
                "install clang {CLANG}, or name it or flang {CLANG} with --compiler; programs of other versions run with `omptgt exec`"
            )),
            Error::NoHeader => failure.help(format!("install libomp-{CLANG}-dev or libomp-{OLDEST_LIBOMP}-dev")),
            Error::Unsearchable(_) | Error::NotGpu(_) => failure,
            Error::Runtime(error) => error.into(),
        }
    }
}
