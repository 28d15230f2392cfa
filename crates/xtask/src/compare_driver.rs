//! Gives containers and bare images, as they are, both to `omptgt check` and to NVIDIA's driver.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint, c_void};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::ptr;

use anyhow::{Context, Result, ensure};
use libloading::Library;
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::program::Program;

#[derive(clap::Args)]
pub struct Args {
    /// Files or folders with NVIDIA code; packages must be unpacked
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// The most containers to take from one file, evenly spread
    #[arg(long, default_value_t = 100)]
    most: usize,
    #[command(flatten)]
    program: Program,
}

struct Driver(Library);

impl Driver {
    fn start() -> Result<Self> {
        // SAFETY: no other thread runs yet, and each signature is the one in cuda.h.
        unsafe {
            // By default the driver puts off most of loading until a kernel is launched.
            std::env::set_var("CUDA_MODULE_LOADING", "EAGER");
            let library = Library::new("libcuda.so.1").context("this needs NVIDIA's driver")?;
            let mut context = ptr::null_mut();
            let status = library.get::<extern "C" fn(c_uint) -> c_int>("cuInit")?(0)
                | library
                    .get::<extern "C" fn(*mut *mut c_void, c_int) -> c_int>("cuDevicePrimaryCtxRetain")?(
                    &mut context,
                    0,
                )
                | library.get::<extern "C" fn(*mut c_void) -> c_int>("cuCtxSetCurrent")?(context);
            ensure!(status == 0, "the driver does not start on GPU 0");
            Ok(Self(library))
        }
    }

    /// The driver's error code, or 0.
    fn load(&self, image: &[u8]) -> Result<c_int> {
        // A byte-order mark is an editor's doing, which `omptgt run` undoes too.
        let image = [image.strip_prefix(b"\xef\xbb\xbf").unwrap_or(image), b"\0"].concat();
        let mut module = ptr::null_mut();
        // SAFETY: each signature is the one in cuda.h, and `omptgt` found the image to be whole.
        unsafe {
            let status =
                self.0.get::<extern "C" fn(*mut *mut c_void, *const u8) -> c_int>("cuModuleLoadData")?(
                    &mut module,
                    image.as_ptr(),
                );
            if status == 0 {
                self.0.get::<extern "C" fn(*mut c_void) -> c_int>("cuModuleUnload")?(module);
            }
            Ok(status)
        }
    }
}

/// The ranges of a file's fatbins, or the whole of a bare cubin or PTX file. Input for a linker is left out.
fn pieces(file: &Value) -> Result<Vec<(u64, u64)>> {
    let images = file["images"].as_array().context("no images")?;
    let is_loadable = |image: &Value| {
        matches!(image["kind"].as_str(), Some("cubin" | "ptx")) && image["relocatable"] == false
    };
    let mut ranges = BTreeMap::new();
    for image in images.iter().filter(|image| is_loadable(image)) {
        let piece = image["container"].as_u64().map_or(image, |number| &file["containers"][number as usize]);
        if piece["format"] == "fatbin" || (image["container"].is_null() && images.len() == 1) {
            ranges.extend(piece["offset"].as_u64().zip(piece["size"].as_u64()));
        }
    }
    Ok(ranges.into_iter().collect())
}

pub fn run(args: &Args) -> Result<()> {
    let sh = Shell::new()?;
    let (omptgt, paths) = (args.program.path(&sh)?, &args.paths);
    let driver = Driver::start()?;
    let json = |command: xshell::Cmd| {
        Ok::<Value, anyhow::Error>(serde_json::from_str(&command.ignore_status().ignore_stderr().read()?)?)
    };
    let listing = json(cmd!(sh, "{omptgt} info --json {paths...}"))?;

    let folder = sh.create_temp_dir()?;
    let mut cut = Vec::new();
    for file in listing["files"].as_array().into_iter().flatten().filter(|file| file["status"] == "ok") {
        let path = file["path"].as_str().context("no path")?;
        let ranges = pieces(file)?;
        for &(offset, size) in ranges.iter().step_by(ranges.len().div_ceil(args.most.max(1)).max(1)) {
            let mut bytes = vec![0; size as usize];
            File::open(path)?.read_exact_at(&mut bytes, offset)?;
            let piece = folder.path().join(cut.len().to_string());
            std::fs::write(&piece, bytes)?;
            cut.push((piece, format!("{path} at {offset}")));
        }
    }
    ensure!(!cut.is_empty(), "there is no NVIDIA code in these files");

    let files = cut.iter().map(|(piece, _)| piece);
    let checked = json(cmd!(sh, "{omptgt} check --json {files...}"))?;
    let first_gpu = &checked["summary"][0]["target"];
    let results: Vec<_> = checked["results"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|result| result["target"] == *first_gpu)
        .collect();
    ensure!(
        results.len() == cut.len(),
        "check gave {} results for {} files: {}",
        results.len(),
        cut.len(),
        checked["error"]
    );
    let mut tally = BTreeMap::new();
    let mut disagreements = 0;
    for ((piece, origin), result) in cut.iter().zip(results) {
        let (verdict, status) =
            (result["verdict"].as_str().unwrap_or_default(), driver.load(&std::fs::read(piece)?)?);
        *tally.entry((verdict, status)).or_insert(0) += 1;
        if verdict != "uncertain" && matches!(verdict, "native" | "jit") != (status == 0) {
            disagreements += 1;
            println!("{origin}: the driver answers {status}, and check says {verdict}: {}", result["reason"]);
        }
    }
    for ((verdict, status), count) in tally {
        println!("{count:6} {verdict}, and the driver answers {status}");
    }
    ensure!(disagreements == 0, "{disagreements} of {} disagree on {first_gpu}", cut.len());
    println!("all {} agree on {first_gpu}", cut.len());
    Ok(())
}
