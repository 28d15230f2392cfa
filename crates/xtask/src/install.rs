//! Installs the program, the OpenMP runtimes, the manual pages and shell completions.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::device_rtl::{self, HOW_TO_GET_LLVM, LLVM, Tools};

/// Those of `omptgt::omp::abi::LLVM_VERSIONS`; the OpenMP tests fail if the two differ.
const LLVM_VERSIONS: [u32; 5] = [19, 20, 21, 22, 23];
/// What Rust's standard library needs of the system.
const SYSTEM_LIBRARIES: [&str; 5] = ["-lgcc_s", "-lpthread", "-lrt", "-lm", "-ldl"];
/// LLVM 19's `ompx.h` takes a wavefront for 32 lanes without this macro, which clang 22 no longer has.
const WAVEFRONT_SIZE: &str =
    "#ifdef __AMDGCN__\n#define __AMDGCN_WAVEFRONT_SIZE __builtin_amdgcn_wavefrontsize()\n#endif\n";
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/omptgt"),
    ("fish", "share/fish/vendor_completions.d/omptgt.fish"),
    ("zsh", "share/zsh/site-functions/_omptgt"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The folder whose bin, lib and share are filled
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
    /// The Cargo profile to build with
    #[arg(long, value_name = "NAME", default_value = "release")]
    profile: String,
}

pub fn install(args: &Args) -> Result<()> {
    let prefix = std::path::absolute(&args.prefix)?;
    install_into(&prefix, &args.profile)?;
    match Tools::find() {
        Some(tools) => install_device_runtime(&tools, &prefix)?,
        None => {
            eprintln!("warning: the device runtime is left out, as it needs LLVM {LLVM}; {HOW_TO_GET_LLVM}")
        }
    }
    println!("installed in {}", prefix.display());
    Ok(())
}

pub fn install_into(prefix: &Path, profile: &str) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(crate::project_root());
    let [bin, lib] = ["bin", "lib"].map(|folder| sh.create_dir(prefix.join(folder)));
    let (bin, lib) = (bin?, lib?);
    let built = build(&sh, profile)?;
    let find = |name: &str| {
        built.iter().find(|path| path.ends_with(name)).with_context(|| format!("cargo made no {name}"))
    };
    let (program, archive) = (find("omptgt")?, find("libomptarget.a")?);

    copy(program, &bin.join("omptgt"))?;
    for (shell, file) in COMPLETIONS {
        sh.write_file(prefix.join(file), cmd!(sh, "{program} completions {shell}").read()? + "\n")?;
    }
    let strip = if profile == "release" { "-s" } else { "-Wl,--strip-debug" };
    for soname in LLVM_VERSIONS.map(libomptarget) {
        link_shared(&sh, &lib, &soname, |link| {
            // `nodelete`, because its threads and exit handlers outlive a plugin that brought it in.
            link.args([strip, "-Wl,-z,nodelete,--gc-sections"])
                .args(["-Wl,--version-script=crates/libomptarget/exports.map", "-Wl,--whole-archive"])
                .arg(archive)
                .arg("-Wl,--no-whole-archive")
                .args(SYSTEM_LIBRARIES)
        })?;
    }
    let pages = sh.create_dir(prefix.join("share/man/man1"))?;
    sh.read_dir("man")?.iter().try_for_each(|page| Ok(sh.copy_file(page, &pages)?))
}

/// Fills `lib/omptgt` with all that `omptgt flags` names.
pub fn install_device_runtime(tools: &Tools, prefix: &Path) -> Result<()> {
    let (sh, folder) = (Shell::new()?, prefix.join("lib/omptgt"));
    device_rtl::build(tools, &folder)?;
    let (lib, work) = (prefix.join("lib"), sh.create_temp_dir()?);
    let object = work.path().join("tasks.o");
    device_rtl::build_for_host(tools, &object)?;
    // The library tells by its own name how a program of the next clang describes strided sections.
    for (folder, version) in [(folder.clone(), LLVM), (folder.join((LLVM + 1).to_string()), LLVM + 1)] {
        let needed = libomptarget(version);
        // The linker looks for this name. In `lib` itself, clangs of other versions would find it too.
        sh.write_file(folder.join("libomptarget.so"), format!("INPUT({needed})\n"))?;
        link_shared(&sh, &lib, &format!("libomptgt-tasks.so.{version}"), |link| {
            link.args(["-nostdlib", "-s", "-Wl,-rpath,$ORIGIN,--enable-new-dtags"])
                .arg(&object)
                .arg("-L")
                .arg(&lib)
                .arg(format!("-l:{needed}"))
        })?;
    }
    // They let clang borrow these headers of another version without seeing the rest of its folder.
    for (header, before) in [("omp.h", ""), ("omp-tools.h", ""), ("ompx.h", WAVEFRONT_SIZE)] {
        sh.write_file(folder.join("include").join(header), format!("{before}#include <include/{header}>\n"))?;
    }
    Ok(())
}

fn libomptarget(version: u32) -> String {
    format!("libomptarget.so.{version}.1")
}

/// Links a shared library into `lib`. `with_inputs` adds its files and further options.
fn link_shared(sh: &Shell, lib: &Path, soname: &str, with_inputs: impl FnOnce(Cmd) -> Cmd) -> Result<()> {
    let linker = std::env::var("CC").unwrap_or_else(|_| "cc".into());
    let link = with_inputs(cmd!(sh, "{linker} -shared -Wl,-soname,{soname},-z,defs"));
    replace(&lib.join(soname), |new| Ok(link.arg("-o").arg(new).quiet().run()?))
}

/// Builds the program and the static library, and gives the paths of all that Cargo made.
fn build(sh: &Shell, profile: &str) -> Result<Vec<PathBuf>> {
    let (cargo, format) = (env!("CARGO"), "--message-format=json-render-diagnostics");
    let messages =
        cmd!(sh, "{cargo} build --locked --profile {profile} -p omptgt -p libomptarget {format}").read()?;
    let mut files = Vec::new();
    for line in messages.lines() {
        let message: serde_json::Value = serde_json::from_str(line)?;
        let names = message["filenames"].as_array().into_iter().flatten();
        files.extend(names.filter_map(|name| name.as_str()).map(PathBuf::from));
    }
    Ok(files)
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    replace(to, |new| Ok(Shell::new()?.copy_file(from, new)?))
}

/// Writes beside the file and renames, as writing into it would crash the programs that are using it.
fn replace(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let new = path.with_extension("new");
    write(&new)?;
    std::fs::rename(&new, path).with_context(|| format!("cannot replace {}", path.display()))
}
