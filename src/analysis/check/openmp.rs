//! What an OpenMP program needs beyond an image that fits: its symbols, and a runtime that reads the image.

use std::collections::{BTreeSet, HashMap};

use super::Judgement;
use crate::compat::{self, Platform, Verdict};
use crate::image::container::Format;
use crate::image::{Binary, Image, Kind, code};
use crate::text;

/// The first LLVM whose entry tables have versioned records.
const VERSIONED_ENTRIES_SINCE: u32 = 20;
/// The last LLVM whose libomptarget misreads cubins of ELF ABI 8.
const OLD_CUBINS_ONLY_UNTIL: u32 = 20;
/// The last LLVM whose libomptarget refuses code object v6, and the first that refuses v4.
const NO_V6_UNTIL: u32 = 19;
const NO_V4_SINCE: u32 = 22;

pub(super) struct Program<'a> {
    binary: &'a Binary,
    /// The major version of the libomptarget that it links.
    runtime: Option<u32>,
    /// By image index, the entries that the image does not define as the host does.
    unmatched: Vec<(usize, String)>,
}

impl<'a> Program<'a> {
    /// `None` unless this is a linked program or library with OpenMP images.
    pub fn of(binary: &'a Binary) -> Option<Self> {
        let version = |name: &String| {
            name.strip_prefix("libomptarget.so.")?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        };
        let runtime = binary.host.linkage.needed.iter().find_map(version);
        if binary.is_link_input || (binary.host.entries.is_empty() && runtime.is_none()) {
            return None;
        }
        let mut program = Self { binary, runtime, unmatched: Vec::new() };
        let entries = binary.host.entries.iter().map(|entry| (&*entry.name, entry.size)).collect();
        program.unmatched = program
            .images()
            .filter_map(|(index, image)| Some((index, unmatched_in(image, &entries)?)))
            .collect();
        program.images().next().is_some().then_some(program)
    }

    fn images(&self) -> impl Iterator<Item = (usize, &'a Image)> + use<'a> {
        let binary = self.binary;
        let format = |image: &Image| Some(binary.containers.get(image.container()?)?.format);
        binary
            .images
            .iter()
            .enumerate()
            .filter(move |(_, image)| format(image) == Some(Format::OffloadBinary))
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes: Vec<_> =
            self.unmatched.iter().map(|(_, problem)| format!("OpenMP: {problem}")).collect();
        let (read, unread): (Vec<_>, Vec<_>) =
            self.images().partition(|(_, image)| code::is_readable(image.kind()));
        if notes.is_empty() && !read.is_empty() {
            let rest = if unread.is_empty() { "" } else { "; those of bitcode are not checked" };
            notes.push(format!(
                "OpenMP: every host entry ({}) has its symbol in {}{rest}",
                self.binary.host.entries.len(),
                text::count(read.len(), "image")
            ));
        }
        notes
    }

    pub fn amend(&self, mut judgement: Judgement, platform: &Platform) -> Judgement {
        let used =
            judgement.image.as_ref().and_then(|used| self.images().find(|(index, _)| *index == used.index));
        if let Some((index, image)) = used {
            let unmatched = self.unmatched.iter().find(|(other, _)| *other == index).map(|(_, problem)| {
                (
                    format!("{problem}, so the runtime refuses it"),
                    "rebuild all objects of the program from the same sources and flags".into(),
                )
            });
            if let Some((reason, fix)) = unmatched.or_else(|| self.runtime_refuses(image)) {
                judgement = Judgement {
                    containers: judgement.containers,
                    ..Judgement::new(Verdict::No, reason).with_fix(fix)
                };
            } else if let Some((_, first)) =
                self.images().find(|&(_, other)| compat::choose([other], platform).verdict.fits())
                && first.target() != image.target()
            {
                judgement.reason +=
                    &format!("; LLVM's libomptarget takes the first that fits, which is {}", first.target());
            }
        }
        if judgement.verdict == Verdict::No {
            judgement.reason += ". With no usable image, the program runs on the host without a word";
            judgement.fixes.push("set OMP_TARGET_OFFLOAD=mandatory, to make that an error".into());
        }
        judgement
    }

    /// The reason and the fix.
    fn runtime_refuses(&self, image: &Image) -> Option<(String, String)> {
        let (llvm, host) = (self.runtime?, &self.binary.host);
        let format = image.identity.format.map_or(0, |format| format.major);
        let (problem, fix) = match image.kind() {
            _ if !host.entries.is_empty() && host.has_versioned_entries != (llvm >= VERSIONED_ENTRIES_SINCE) => (
                format!("misreads its entry table, whose layout changed in LLVM {VERSIONED_ENTRIES_SINCE}"),
                "link the libomptarget of the clang that compiled it".into(),
            ),
            Kind::Cubin if format >= 8 && llvm <= OLD_CUBINS_ONLY_UNTIL => (
                "is too old for the header layout of its cubin (ELF ABI 8, from CUDA 13 or for sm_100 and up)".into(),
                format!("build with a clang newer than {OLD_CUBINS_ONLY_UNTIL} or, up to sm_90, with CUDA 12"),
            ),
            Kind::CodeObject if (format >= 6 && llvm <= NO_V6_UNTIL) || (format == 4 && llvm >= NO_V4_SINCE) || format < 4 => {
                (format!("refuses code object v{format}"), "rebuild with -mcode-object-version=5".into())
            }
            Kind::Ptx | Kind::LtoIr => (format!("loads no {}", image.kind()), compat::rebuild(image.target())),
            _ => return None,
        };
        Some((
            format!(
                "the {} image is valid for the device, but the program links libomptarget {llvm}, which {problem}",
                image.target()
            ),
            fix,
        ))
    }
}

/// Which of the host's names and sizes the image lacks. It takes no longer for there being many.
fn unmatched_in(image: &Image, entries: &BTreeSet<(&str, u64)>) -> Option<String> {
    const MOST_NAMED: usize = 4;
    const LONGEST_NAME: usize = 1000;
    let code = image.code().ok().filter(|_| code::is_readable(image.kind()))?;
    let kernels = code.kernels.iter().map(|kernel| (&*kernel.name, 0));
    let sizes: HashMap<_, _> =
        code.globals.iter().map(|global| (&*global.name, global.size)).chain(kernels).collect();
    let unmatched =
        entries.len() - sizes.iter().filter(|&(&name, &size)| entries.contains(&(name, size))).count();
    let problems = entries.iter().filter_map(|&(name, on_host)| match sizes.get(name) {
        None if on_host == 0 => Some(format!(
            "the kernel {name} ({}) is missing",
            code::names::demangle_within(name, LONGEST_NAME)
        )),
        None => Some(format!("the variable {name} is missing")),
        Some(&size) if size != on_host => Some(format!("{name} has {size} bytes, and {on_host} on the host")),
        Some(_) => None,
    });
    (unmatched > 0).then(|| {
        let list =
            text::and_more(text::list(problems.take(MOST_NAMED)), unmatched.saturating_sub(MOST_NAMED));
        format!("in the {} image {list}", image.target())
    })
}
