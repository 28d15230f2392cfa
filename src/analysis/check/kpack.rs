//! Libraries whose device code was split off into kpack archives.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{Judgement, Subject, file, rebuild};
use crate::compat::{Platform, Verdict};
use crate::image::container::kpack::KpackReference;
use crate::image::{Binary, Gfx, ReadOptions, Target};
use crate::input::{Location, normalised, open_regular};

const PLACEHOLDER: &str = "@GFXARCH@";

pub(super) fn judge_libraries(subjects: &mut [Subject], platforms: &[Platform], options: &ReadOptions) {
    if subjects.iter().all(|subject| subject.kpack.is_none()) {
        return;
    }
    // Archives in packages go by their member's path: a wheel for each chip installs beside the library's.
    let mut archives: HashMap<PathBuf, Option<Binary>> = HashMap::new();
    for subject in subjects.iter_mut().filter(|subject| subject.archive.is_some()) {
        archives.insert(normalised(subject.location.innermost()), subject.archive.take());
        for judgement in
            subject.judgements.iter_mut().filter(|judgement| judgement.verdict != Verdict::Damaged)
        {
            *judgement = Judgement::new(
                Verdict::Skipped,
                "a kpack archive is judged through the libraries that use it",
            );
        }
    }
    for subject in subjects {
        let Some(reference) = &subject.kpack else { continue };
        let judge = |platform: &Platform| {
            let Target::Gfx(device) = &platform.target else {
                return Judgement::new(
                    Verdict::No,
                    format!("the code is for AMD GPUs, and {} is not one", platform.target),
                );
            };
            let paths = candidates(reference, &subject.location, device);
            for path in paths.iter().filter(|_| subject.location.member.is_none()) {
                archives
                    .entry(path.clone())
                    .or_insert_with(|| Some(Binary::scan(&open_regular(path).ok()?, options, 0)));
            }
            let found: Vec<_> =
                paths.iter().filter_map(|path| Some((path, archives.get(path)?.as_ref()?))).collect();
            judge(reference, &found, &paths, subject.location.member.is_some(), platform)
        };
        subject.judgements = platforms.iter().map(judge).collect();
        let used =
            subject.judgements.iter().filter_map(|judgement| Some(judgement.image.as_ref()?.target.clone()));
        subject.targets = used.collect();
    }
}

fn judge(
    reference: &KpackReference,
    found: &[(&PathBuf, &Binary)],
    paths: &[PathBuf],
    is_in_package: bool,
    platform: &Platform,
) -> Judgement {
    if let Some((path, problem)) =
        found.iter().find_map(|(path, archive)| Some((path, archive.problems.first()?)))
    {
        return Judgement::new(Verdict::Damaged, format!("{}: {problem}", path.display()));
    }
    let images_of = |key: &String| -> file::Group {
        let images = found
            .iter()
            .flat_map(|(_, archive)| archive.images.iter().enumerate().map(move |image| (archive, image)));
        let is_filed_under =
            |archive: &Binary, number: usize| archive.containers[number].key.as_ref() == Some(key);
        images
            .filter(|(archive, (_, image))| image.container().is_some_and(|n| is_filed_under(archive, n)))
            .map(|(_, image)| image)
            .collect()
    };
    let (absent, groups): (Vec<_>, Vec<_>) =
        reference.keys.iter().map(|key| (key, images_of(key))).partition(|(_, group)| group.is_empty());
    let install = format!("install the package with this library's device code for {}", platform.target);
    if found.is_empty() {
        let verdict = if is_in_package { Verdict::Uncertain } else { Verdict::No };
        let path = paths.last().map(|path| path.display().to_string()).unwrap_or_default();
        return Judgement::new(
            verdict,
            format!("its device code is in a kpack archive, and {path} is missing"),
        )
        .with_fix(install)
        .with_fix(rebuild(platform));
    }
    let mut judgement = file::judge_groups(groups.into_iter().map(|(_, group)| group).collect(), platform);
    if let Some((key, _)) = absent.first() {
        judgement.verdict = if judgement.containers_fitting > 0 { Verdict::Partial } else { Verdict::No };
        judgement.reason = format!(
            "{} lacks {} of its {} containers, such as {key}",
            found[0].0.display(),
            absent.len(),
            reference.keys.len()
        );
        judgement.containers = reference.keys.len();
        judgement.fixes = vec![install];
    }
    judgement
}

/// Where ROCm's loader looks: under each spelling of the target, the most specific first.
fn candidates(reference: &KpackReference, library: &Location, device: &Gfx) -> Vec<PathBuf> {
    let variable = |name| {
        std::env::var_os(name)
            .filter(|list| !list.is_empty())
            .map(|list| std::env::split_paths(&list).collect::<Vec<_>>())
    };
    let on_disk =
        library.path.canonicalize().ok().filter(|_| library.member.is_none() && library.path.is_symlink());
    let folder = on_disk.as_deref().unwrap_or(library.innermost()).parent().unwrap_or(Path::new(""));
    let patterns = variable("ROCM_KPACK_PATH").unwrap_or_else(|| {
        let own = reference.search_paths.iter().map(|path| folder.join(path));
        variable("ROCM_KPACK_PATH_PREFIX").into_iter().flatten().chain(own).collect()
    });
    let settings =
        |given: Option<bool>| given.map_or(vec![Some(false), Some(true), None], |on| vec![Some(on), None]);
    let mut names = Vec::new();
    names.extend(
        crate::chips::AmdChip::find(&device.processor).and_then(|chip| chip.family).map(String::from),
    );
    for sramecc in settings(device.sramecc) {
        names.extend(
            settings(device.xnack)
                .into_iter()
                .map(|xnack| Gfx { sramecc, xnack, ..device.clone() }.to_string()),
        );
    }
    let expand = |name: &String, pattern: &PathBuf| {
        normalised(Path::new(&pattern.to_string_lossy().replace(PLACEHOLDER, name)))
    };
    let mut paths: Vec<_> =
        names.iter().flat_map(|name| patterns.iter().map(move |pattern| expand(name, pattern))).collect();
    paths.dedup();
    paths
}
