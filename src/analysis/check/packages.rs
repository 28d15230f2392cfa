//! Which installed package a file belongs to.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::input::{Location, Unit, normalised};

#[derive(Default)]
pub(super) struct Packages {
    names: Vec<String>,
    owners: HashMap<PathBuf, usize>,
}

impl Packages {
    pub fn add(&mut self, name: String, files: Vec<PathBuf>) {
        self.owners.extend(files.into_iter().map(|file| (file, self.names.len())));
        self.names.push(name);
    }

    pub fn owner(&self, location: &Location) -> Option<String> {
        match location.member {
            Some(_) => Some(location.path.to_string_lossy().into_owned()),
            None => self.owners.get(&normalised(&location.path)).map(|&index| self.names[index].clone()),
        }
    }
}

/// The name and files of the package that a wheel's `RECORD` or an entry of `conda-meta` stands for.
pub(super) fn listed_by(unit: &Unit) -> Option<(String, Vec<PathBuf>)> {
    #[derive(serde::Deserialize)]
    struct CondaEntry {
        files: Vec<PathBuf>,
    }
    let path = Some(&unit.location.path).filter(|_| unit.location.member.is_none())?;
    let folder = path.parent()?;
    let content = || unit.data.as_ref()?.to_vec().ok();
    let (name, files) = if path.file_name()? == "RECORD" && folder.extension()? == "dist-info" {
        // Each line is a path, a hash and a size; a path with a comma is quoted.
        let path_of =
            |line: &str| line.rsplitn(3, ',').last().map(|path| PathBuf::from(path.trim_matches('"')));
        (folder.file_stem()?, String::from_utf8_lossy(&content()?).lines().filter_map(path_of).collect())
    } else if folder.file_name()? == "conda-meta" {
        (path.file_stem()?, serde_json::from_slice::<CondaEntry>(&content()?).ok()?.files)
    } else {
        return None;
    };
    let top = folder.parent().unwrap_or(Path::new(""));
    Some((
        name.to_string_lossy().into_owned(),
        files.iter().map(|file| normalised(&top.join(file))).collect(),
    ))
}
