//! Packs a whole installation into an archive. Nothing in it names the folder that it was built in.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::device_rtl::Tools;
use crate::install;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write the archive to
    #[arg(long, value_name = "DIR", default_value = "target/dist")]
    out: PathBuf,
    /// The Cargo profile to build with
    #[arg(long, value_name = "NAME", default_value = "release")]
    profile: String,
}

pub fn run(args: &Args) -> Result<()> {
    let tools = Tools::require()?;
    let sh = Shell::new()?;
    let out = sh.create_dir(&args.out)?;
    let name = format!("omptgt-{}-{}-linux", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let work = tempfile::tempdir_in(&out)?;
    let prefix = work.path().join(&name);
    install::install_into(&prefix, &args.profile)?;
    install::install_device_runtime(&tools, &prefix)?;

    sh.change_dir(crate::project_root());
    let manual = sh.create_dir(prefix.join("share/doc/omptgt"))?;
    cmd!(sh, "cp -R LICENSE README.md docs examples {manual}").quiet().run()?;
    let (packed, archive) = (work.path().join("packed"), out.join(format!("{name}.tar.gz")));
    let folder = work.path();
    cmd!(sh, "tar --owner=0 --group=0 --sort=name -czf {packed} -C {folder} {name}").quiet().run()?;
    std::fs::rename(packed, &archive)?;
    println!("{}", archive.display());
    Ok(())
}
