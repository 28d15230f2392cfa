//! Finds the file, the device, the image and the kernel that a command means.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Args;
use crate::analysis::images;
use crate::cmd::failure::{Failure, Outcome, prose_width};
use crate::cmd::output;
use crate::image::{Image, Kernel, ReadOptions, code};
use crate::input::{Unit, Walk};
use crate::runtime::{DeviceInfo, ErrorKind, Runtime};
use crate::text::{self, printable, shown};

pub struct Selection {
    /// `None` in a dry run on a machine that has no device for the file.
    pub device: Option<DeviceInfo>,
    pub image: Image,
    pub kernel: Kernel,
}

/// The file, and the kernel's name if one is given.
fn file_and_kernel(args: &Args) -> Outcome<(PathBuf, Option<String>)> {
    let is_file = args.target.as_os_str() == "-" || args.target.exists();
    let from_environment =
        || std::env::var_os("OMPTGT_IMAGE").filter(|path| !is_file && !path.is_empty()).map(PathBuf::from);
    let name = args.target.to_string_lossy().into_owned();
    match (args.image.clone().or_else(from_environment), &args.kernel) {
        (Some(_), Some(_)) if args.image.is_some() => {
            Err(Failure::usage("with --image the kernel is named once, without -k"))
        }
        (Some(file), None) => Ok((file, Some(name))),
        _ if is_file => Ok((args.target.clone(), args.kernel.clone())),
        _ => Err(Failure::usage(format!("there is no file `{}`", printable(&name))).help(
            "if it is a kernel's name, say where the kernel is with --image FILE, or set OMPTGT_IMAGE",
        )),
    }
}

/// The alternatives of each container in the file.
fn read(path: &Path) -> Outcome<Vec<Vec<Image>>> {
    if path.is_dir() {
        return Err(Failure::usage(format!(
            "{} is a folder; name the file that has the kernel",
            shown(path)
        )));
    }
    let digest = |unit: Unit| {
        if let Some(error) = unit.error {
            return Err(Failure::usage(format!("cannot open {}: {error}", unit.location)));
        }
        if let Some(problem) = unit.binary.problems.first() {
            return Err(Failure::usage(format!("{} is damaged: {problem}", unit.location)));
        }
        if let Some(what) =
            unit.binary.unread.first().filter(|_| unit.is_named && unit.binary.images.is_empty())
        {
            return Err(Failure::usage(format!("{} is unsupported: {what}", unit.location)));
        }
        let as_host_image = unit.data.filter(|_| unit.is_named && unit.binary.images.is_empty());
        let as_host_image = as_host_image.and_then(|data| Image::from_host_library(data.to_vec().ok()?));
        let groups = images::by_container(&unit.binary.images)
            .into_iter()
            .map(|group| group.into_iter().map(|(_, image)| image.clone()).collect());
        Ok(groups.chain(as_host_image.map(|image| vec![image])).collect::<Vec<Vec<_>>>())
    };
    let units =
        Walk::new(&[path.to_owned()], ReadOptions::default()).map(&output::progress("reading"), digest);
    let mut groups: Vec<_> = units.into_iter().collect::<Outcome<Vec<_>>>()?.into_iter().flatten().collect();
    // A linked library also carries the input of its device link, with the same kernels.
    groups.sort_by_key(|group| group.iter().all(Image::is_relocatable));
    if groups.is_empty() {
        return Err(Failure::usage(format!(
            "{} has no device code, and is not a shared library for the host",
            shown(path)
        )));
    }
    Ok(groups)
}

pub fn select(args: &Args, runtime: &Runtime) -> Outcome<Selection> {
    let (path, name) = file_and_kernel(args)?;
    let groups = read(&path)?;
    let all: Vec<Image> = groups.iter().flatten().cloned().collect();
    let device = match args.device.as_ref().map_or_else(|| runtime.find_for(&all), |name| runtime.find(name))
    {
        Err(error) if args.dry_run && args.device.is_none() && error.kind() == ErrorKind::Incompatible => {
            None
        }
        found => Some(found?),
    };
    let first_readable = |group: &'_ [Image]| group.iter().position(|image| code::is_readable(image.kind()));
    let mut chosen = Vec::new();
    let mut passed_over = Vec::new();
    for (number, group) in groups.iter().enumerate() {
        let fallback = first_readable(group).map(|index| (number, &group[index]));
        match device.map(|device| device.choose(group)) {
            Some(Ok(image)) => chosen.push((number, image)),
            Some(Err(_)) => passed_over.extend(fallback),
            None => chosen.extend(fallback),
        }
    }
    if let Some(device) = device.filter(|_| chosen.is_empty()) {
        device.choose(&all)?;
    }

    let candidates = kernels_of(&chosen, &path)?;
    let mut matches = matching(&candidates, name.as_deref());
    if let (true, Some(device)) = (matches.is_empty(), device) {
        // The kernel may be in a container that has nothing for this device, and then that is the news.
        if let Some((number, ..)) = matching(&kernels_of(&passed_over, &path)?, name.as_deref()).first() {
            device.choose(&groups[*number])?;
        }
    }
    match (matches.pop(), matches.is_empty()) {
        (Some((_, image, kernel)), true) => {
            Ok(Selection { device: device.cloned(), image: (*image).clone(), kernel: kernel.clone() })
        }
        (last, _) => {
            matches.extend(last);
            Err(undecided(args, &path, name.as_deref(), &matches, &candidates))
        }
    }
}

type Candidate<'a> = (usize, &'a Image, Kernel);

/// Each kernel once, from the first container that has it.
fn kernels_of<'a>(images: &[(usize, &'a Image)], path: &Path) -> Outcome<Vec<Candidate<'a>>> {
    let is_constructor = |name: &str| name.starts_with("amdgcn.device.") || name.starts_with("nvptx$device$");
    let mut seen = HashSet::new();
    let mut candidates = Vec::new();
    for (code, &(number, image)) in images::map(images, |_, image| image.code()).into_iter().zip(images) {
        let code =
            code.map_err(|problem| Failure::usage(format!("{} is damaged: {problem}", shown(path))))?;
        let kernels = code
            .kernels
            .into_iter()
            .filter(|kernel| !is_constructor(&kernel.name) && seen.insert(kernel.name.clone()));
        candidates.extend(kernels.map(|kernel| (number, image, kernel)));
    }
    Ok(candidates)
}

/// Those with exactly this name in some spelling or, failing that, with it as a part of their name.
fn matching<'a, 'b>(candidates: &'a [Candidate<'b>], name: Option<&str>) -> Vec<&'a Candidate<'b>> {
    let name = name.unwrap_or_default().trim();
    let contains = |(.., kernel): &&Candidate| kernel.name.contains(name) || kernel.demangled.contains(name);
    let partial: Vec<_> = candidates.iter().filter(contains).collect();
    let exactly = |spelling: &dyn Fn(&Kernel) -> String| -> Vec<_> {
        partial.iter().copied().filter(|(.., kernel)| !name.is_empty() && spelling(kernel) == name).collect()
    };
    let spellings: [&dyn Fn(&Kernel) -> String; 3] =
        [&|k| k.name.clone(), &|k| k.demangled.clone(), &|k| code::names::short_name(&k.name)];
    spellings.into_iter().map(exactly).find(|found| !found.is_empty()).unwrap_or_else(|| partial.clone())
}

fn undecided(
    args: &Args,
    path: &Path,
    name: Option<&str>,
    matches: &[&Candidate],
    all: &[Candidate],
) -> Failure {
    const MOST_LISTED: usize = 12;
    let path = shown(path);
    let (mut message, listed): (_, Vec<&Kernel>) = match (name.map(printable), matches.is_empty()) {
        _ if all.is_empty() => return Failure::usage(format!("{path} has no kernel that can be loaded")),
        (None, _) => (format!("{path} has {} kernels:", all.len()), matches.iter().map(|m| &m.2).collect()),
        (Some(name), false) => {
            (format!("`{name}` matches {} kernels:", matches.len()), matches.iter().map(|m| &m.2).collect())
        }
        (Some(name), true) => {
            let near = text::nearest(&name, all.iter().map(|m| m.2.name.as_str()));
            let listed = all
                .iter()
                .map(|m| &m.2)
                .filter(|kernel| near.is_empty() || near.contains(&kernel.name.as_str()));
            (format!("no kernel of {path} matches `{name}`; it has:"), listed.collect())
        }
    };
    for kernel in listed.iter().take(MOST_LISTED) {
        let name = printable(&kernel.demangled);
        message +=
            &format!("\n{}", prose_width().map_or(name.to_string(), |width| text::abbreviated(&name, width)));
    }
    if listed.len() > MOST_LISTED {
        message += &format!("\nand {} more, which `omptgt info --kernels` lists", listed.len() - MOST_LISTED);
    }
    let example = listed.first().map(|kernel| args.naming(&kernel.name).command_line()).unwrap_or_default();
    Failure::usage(message).help(format!("choose one: {example}"))
}
