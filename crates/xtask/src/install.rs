//! Installs the program, the OpenMP libraries and the manual pages.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Those of `omptgt::omp::abi::LLVM_VERSIONS`; the OpenMP tests fail if the two differ.
const LLVM_VERSIONS: [u32; 5] = [19, 20, 21, 22, 23];
/// What Rust's standard library needs of the system.
const SYSTEM_LIBRARIES: [&str; 5] = ["-lgcc_s", "-lpthread", "-lrt", "-lm", "-ldl"];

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

    replace(&bin.join("omptgt"), |new| Ok(sh.copy_file(program, new)?))?;
    let linker = std::env::var("CC").unwrap_or_else(|_| "cc".into());
    let strip = if profile == "release" { "-s" } else { "-Wl,--strip-debug" };
    for soname in LLVM_VERSIONS.map(|version| format!("libomptarget.so.{version}.1")) {
        // `nodelete`, because its threads and exit handlers outlive a plugin that brought it in.
        let link =
            cmd!(sh, "{linker} -shared {strip} -Wl,-soname,{soname},-z,nodelete,-z,defs,--gc-sections")
                .args(["-Wl,--version-script=crates/libomptarget/exports.map", "-Wl,--whole-archive"])
                .arg(archive)
                .arg("-Wl,--no-whole-archive")
                .args(SYSTEM_LIBRARIES);
        replace(&lib.join(&soname), |new| Ok(link.arg("-o").arg(new).quiet().run()?))?;
    }
    let pages = sh.create_dir(prefix.join("share/man/man1"))?;
    sh.read_dir("man")?.iter().try_for_each(|page| Ok(sh.copy_file(page, &pages)?))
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

/// Writes beside the file and renames, as writing into it would crash the programs that are using it.
fn replace(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let new = path.with_extension("new");
    write(&new)?;
    std::fs::rename(&new, path).with_context(|| format!("cannot replace {}", path.display()))
}
