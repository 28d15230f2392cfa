//! Builds the device runtime with stable Rust: rustc writes unoptimised code for x86-64, which is retargeted,
//! linked with the vendor's shim, and only then optimised. rustc's own optimiser would duplicate barriers.

mod retarget;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use self::retarget::{Options, REPLACEABLE, Vendor, retarget};

/// The clang that the runtime serves, which reads no newer bitcode than its own.
pub const LLVM: u32 = 22;
pub const HOW_TO_GET_LLVM: &str = "install Debian's llvm-22, or put the tools of LLVM 22 on the PATH";
const EXPORTS: &str = "__kmpc_*,omp_*,ompx_*,llvm_omp_*,__llvm_omp_*,__omptgt_*,__atomic_*,__assert_fail,__cxa_*,printf,vprintf,malloc,free";
/// What NVIDIA's driver and compiler provide.
const NVIDIA_IMPORTS: [&str; 5] = ["__assertfail", "__nvvm_reflect", "free", "malloc", "vprintf"];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write to
    #[arg(long, value_name = "DIR", default_value = "target/device-rtl")]
    out: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    build(&Tools::require()?, &std::path::absolute(&args.out)?)
}

/// The folder with LLVM's programs.
pub struct Tools(PathBuf);

impl Tools {
    pub fn require() -> Result<Self> {
        Self::find().with_context(|| format!("the device runtime needs LLVM {LLVM}; {HOW_TO_GET_LLVM}"))
    }

    pub fn find() -> Option<Self> {
        let sh = Shell::new().ok()?;
        [format!("llvm-config-{LLVM}"), "llvm-config".into()].into_iter().find_map(|config| {
            let answer = cmd!(sh, "{config} --version --bindir").quiet().ignore_stderr().read().ok()?;
            let (version, folder) = answer.split_once('\n')?;
            version.starts_with(&format!("{LLVM}.")).then(|| Self(folder.into()))
        })
    }
}

/// Fills `out/TRIPLE`, and `out/debug/TRIPLE` with a build that traces its calls.
pub fn build(tools: &Tools, out: &Path) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(crate::project_root());
    let rustc = std::env::var("RUSTC").unwrap_or_else(|_| "rustc".into());
    let about = cmd!(sh, "{rustc} -vV").read()?;
    let version = about.split("LLVM version: ").nth(1).and_then(|rest| rest.split('.').next()?.parse().ok());
    ensure!(
        version.is_some_and(|version: u32| version <= LLVM),
        "the device runtime needs a rustc whose LLVM is no newer than {LLVM}, such as 1.95; set RUSTC to one"
    );
    let work = sh.create_temp_dir()?;
    let builder = Builder { sh: &sh, tools, work: work.path() };
    for vendor in [Vendor::Nvptx, Vendor::Amdgpu] {
        let code = builder.compile(&rustc, vendor)?;
        for (folder, traces) in [(out.into(), false), (out.join("debug"), true)] {
            let folder = sh.create_dir(folder.join(vendor.triple()))?;
            let bitcode = builder.finish(&code, Options { vendor, traces, is_linked_per_file: false })?;
            let (archive, ar) = (work.path().join("libompdevice.a"), tools.0.join("llvm-ar"));
            cmd!(sh, "{ar} rcsD {archive} {bitcode}").quiet().run()?;
            crate::install::copy(&archive, &folder.join("libompdevice.a"))?;
            for file in tools_for(vendor) {
                sh.create_dir(folder.join(file).parent().unwrap_or(&folder))?;
                crate::install::copy(
                    &sh.current_dir().join("device-rtl/tools").join(file),
                    &folder.join(file.trim_end_matches("-nvptx")),
                )?;
                // Those in folders are scripts, whose mode a source distribution has lost.
                if file.contains('/') {
                    fs::set_permissions(folder.join(file), fs::Permissions::from_mode(0o755))?;
                }
            }
            if vendor == Vendor::Nvptx {
                let bitcode = builder.finish(&code, Options { vendor, traces, is_linked_per_file: true })?;
                crate::install::copy(&bitcode, &folder.join("libomptarget-nvptx.bc"))?;
            }
        }
    }
    Ok(())
}

/// Compiles the code of the library that comes before libomp.
pub fn build_for_host(tools: &Tools, out: &Path) -> Result<()> {
    let (sh, llc) = (Shell::new()?, tools.0.join("llc"));
    sh.change_dir(crate::project_root());
    Ok(cmd!(sh, "{llc} -filetype=obj -relocation-model=pic device-rtl/shim/host.ll -o {out}")
        .quiet()
        .run()?)
}

/// The files of `device-rtl/tools` that `omptgt flags` names for a vendor, without the suffix.
fn tools_for(vendor: Vendor) -> &'static [&'static str] {
    match vendor {
        Vendor::Nvptx => &["passes-nvptx", "bin/nvlink", "bin/ptxas", "flang/flang", "flang/ptxas"],
        Vendor::Amdgpu => &["passes"],
    }
}

struct Builder<'a> {
    sh: &'a Shell,
    tools: &'a Tools,
    work: &'a Path,
}

impl Builder<'_> {
    /// The crate in LLVM's language, still for x86-64.
    fn compile(&self, rustc: &str, vendor: Vendor) -> Result<String> {
        let (raw, opt) = (self.work.join("raw.ll"), self.tools.0.join("opt"));
        let features = ["gpu", vendor.name()].map(|feature| format!("--cfg=feature=\"{feature}\""));
        cmd!(
            self.sh,
            "{rustc} device-rtl/src/lib.rs --edition=2024 --crate-type=lib --crate-name=device_rtl"
        )
        .args(features)
        .args([
            "--target=x86_64-unknown-linux-gnu",
            "--emit=llvm-ir",
            "-Copt-level=0",
            "-Cno-prepopulate-passes",
        ])
        .args(["-Cdebug-assertions=off", "-Coverflow-checks=off", "-Cpanic=abort", "-Ccodegen-units=1"])
        .arg("-o")
        .arg(&raw)
        .quiet()
        .run()?;
        Ok(cmd!(self.sh, "{opt} -S -passes=lower-invoke,unreachableblockelim {raw}").read()?)
    }

    fn finish(&self, code: &str, options: Options) -> Result<PathBuf> {
        let [link, opt, nm] = ["llvm-link", "opt", "llvm-nm"].map(|tool| self.tools.0.join(tool));
        let [source, linked, done] = ["gpu.ll", "linked.bc", "runtime.bc"].map(|name| self.work.join(name));
        let shim = format!("device-rtl/shim/{}.ll", options.vendor.name());
        let header = self.sh.read_file(&shim)?;
        let header: String =
            header.split_inclusive('\n').filter(|line| line.starts_with("target ")).collect();
        self.sh.write_file(&source, header + &retarget(code, options)?)?;
        cmd!(self.sh, "{link} --suppress-warnings {shim} device-rtl/shim/common.ll {source} -o {linked}")
            .quiet()
            .run()?;
        // The chip is not known yet, and OpenMPOpt has its turn with the program.
        let exports = format!("{EXPORTS},{}", REPLACEABLE.join(","));
        // The pipeline for full LTO would answer `llvm.is.constant` now, before the program is known.
        let passes = "internalize,always-inline,function(sroa,infer-address-spaces),thinlto-pre-link<O2>";
        cmd!(self.sh, "{opt} {linked} -o {done} -passes={passes} -internalize-public-api-list={exports}")
            .args([
                "-vectorize-slp=false",
                "-vectorize-loops=false",
                "-openmp-opt-disable",
                "-nvvm-reflect-enable=false",
            ])
            .quiet()
            .run()?;
        for symbol in cmd!(self.sh, "{nm} --undefined-only --just-symbol-name {done}").read()?.lines() {
            let is_provided = options.vendor == Vendor::Nvptx && NVIDIA_IMPORTS.contains(&symbol);
            ensure!(
                is_provided || symbol == "dynamic_shared",
                "the device runtime needs `{symbol}`, which no GPU has"
            );
        }
        Ok(done)
    }
}
