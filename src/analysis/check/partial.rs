//! Whether it matters that some containers of a file have no fit.

use std::collections::{BTreeSet, HashSet};

use super::Judgement;
use super::file::Judged;
use crate::compat::{Choice, Verdict};
use crate::image::{Image, Kernel, Target, code};
use crate::text;

/// The most inflated bytes that are read to name kernels, on each side.
const BUDGET: u64 = 16 << 20;
/// Fewer containers than this show no pattern.
const FEWEST_FOR_A_LAYOUT: usize = 4;

/// Whether a container is built for one generation of chips.
fn is_specialised(judged: &Judged) -> bool {
    let generation = |target: &Target| match target {
        Target::Gfx(gfx) => Err(gfx.processor.clone()),
        other => Ok(other.sm().map(|sm| sm.major())),
    };
    judged.group.iter().map(|(_, image)| generation(image.target())).collect::<BTreeSet<_>>().len() == 1
}

/// The kernels of the smallest image of each container, as far as the budget goes, and whether that is all.
fn kernels(containers: &[&Judged]) -> (Vec<Kernel>, bool) {
    let smallest = |judged: &&Judged<'_>| -> Option<Image> {
        judged
            .group
            .iter()
            .map(|&(_, image)| image)
            .filter(|image| code::is_readable(image.kind()))
            .min_by_key(|image| image.size())
            .cloned()
    };
    let mut spent = 0u64;
    let affordable = |image: &Image| {
        spent = spent.saturating_add(image.size());
        spent <= BUDGET
    };
    let images: Vec<_> = containers.iter().filter_map(smallest).take_while(affordable).collect();
    let kernels = images.iter().filter_map(|image| image.code().ok()).flat_map(|code| code.kernels).collect();
    (kernels, images.len() == containers.len())
}

pub(super) fn explain(fitting: &[&Judged], failing: &[&Judged], nearest_miss: &Choice) -> Judgement {
    let total = fitting.len() + failing.len();
    let is_per_chip = total >= FEWEST_FOR_A_LAYOUT && fitting.iter().any(|judged| is_specialised(judged));
    let suspects: Vec<_> =
        failing.iter().copied().filter(|judged| !is_per_chip || !is_specialised(judged)).collect();
    let (mut at_risk, is_complete) = kernels(&suspects);
    if !at_risk.is_empty() {
        let safe: HashSet<_> = kernels(fitting).0.into_iter().map(|kernel| kernel.name).collect();
        at_risk.retain(|kernel| !safe.contains(&kernel.name));
    }
    let at_risk: BTreeSet<_> = at_risk.into_iter().map(|kernel| kernel.demangled).collect();

    let mut judgement =
        Judgement::new(Verdict::Partial, format!("{} of {total} containers fit", fitting.len()));
    if suspects.len() < failing.len() || (at_risk.is_empty() && is_complete) {
        let which = if at_risk.is_empty() {
            "The others".into()
        } else {
            format!("Of the others, {}", failing.len() - suspects.len())
        };
        judgement.reason += &format!(
            ". {which} are builds for other chips, which is normal for a library that chooses among them at run time"
        );
    }
    if !at_risk.is_empty() || !is_complete {
        let names = at_risk
            .iter()
            .map(|name| name.split('(').next().filter(|start| !start.trim().is_empty()).unwrap_or(name));
        let names = text::short_list(names.map(|name| name.chars().take(60).collect::<String>()), 3);
        let risk = if at_risk.is_empty() { String::new() } else { format!(". Kernels at risk: {names}") };
        judgement.reason +=
            &format!(". In {}, {}{risk}", text::count(suspects.len(), "container"), nearest_miss.reason);
        judgement.fixes = nearest_miss.fixes.clone();
    }
    judgement.kernels_at_risk = at_risk.into_iter().collect();
    judgement
}
