//! The choice among the images of one container: the best fit, or else the nearest miss.

use std::cmp::Reverse;
use std::fmt;

use super::amd::{self, Pose};
use super::obstacle::{Fit, Obstacle, Vendor};
use super::{Verdict, explain, nvidia};
use crate::image::{Gfx, Image, Kind, Target, Version, code};

/// A device as the rules see it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Platform {
    /// The target that the device reports.
    pub target: Target,
    /// The CUDA version of its driver, or its ROCm version. Without one, versions are not judged.
    pub driver: Option<Version>,
    /// What an AMD GPU really is, when `HSA_OVERRIDE_GFX_VERSION` makes it report another chip.
    pub real_target: Option<Target>,
    /// An AMD GPU's node in the kernel driver, when an override must leave other GPUs alone.
    pub kfd_node: Option<u32>,
}

impl Platform {
    /// A device of which only the target is known.
    pub fn new(target: Target) -> Self {
        Self { target, driver: None, real_target: None, kfd_node: None }
    }

    /// The real chip and the reported one, if they differ.
    pub(super) fn pose(&self) -> Option<(&Gfx, &Gfx)> {
        match (&self.real_target, &self.target) {
            (Some(Target::Gfx(real)), Target::Gfx(posed)) if real.processor != posed.processor => {
                Some((real, posed))
            }
            _ => None,
        }
    }
}

/// What [`choose`] found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Choice<'a> {
    /// [`Verdict::Native`], [`Verdict::Jit`], [`Verdict::Uncertain`] or [`Verdict::No`].
    pub verdict: Verdict,
    /// The image that would be used, or tried; `None` with [`Verdict::No`].
    pub image: Option<&'a Image>,
    /// Why: for a refusal the field that differs, both values, and the rule.
    pub reason: String,
    /// What would help, the safest first.
    pub fixes: Vec<String>,
}

impl fmt::Display for Choice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)?;
        self.fixes.iter().try_for_each(|fix| write!(f, "\nfix: {fix}"))
    }
}

/// Chooses among alternatives, such as the images of one container, as the vendor's runtime would.
pub fn choose<'a>(images: impl IntoIterator<Item = &'a Image>, platform: &Platform) -> Choice<'a> {
    Chooser { images: images.into_iter().collect(), can_compile: true }.choose(platform)
}

/// As [`choose`], for our own runtime, which compiles no bitcode, LTO-IR or SPIR-V.
pub(crate) fn choose_loadable<'a>(
    images: impl IntoIterator<Item = &'a Image>,
    platform: &Platform,
) -> Choice<'a> {
    Chooser { images: images.into_iter().collect(), can_compile: false }.choose(platform)
}

struct Chooser<'a> {
    images: Vec<&'a Image>,
    can_compile: bool,
}

impl<'a> Chooser<'a> {
    fn choose(&self, platform: &Platform) -> Choice<'a> {
        let mut choice = self.in_every_mode(platform);
        let Some((real, posed)) = platform.pose() else { return choice };
        let pose = amd::pose(real, posed);
        let unposed = Platform { target: Target::Gfx(real.clone()), real_target: None, ..platform.clone() };
        let unposed = self.in_every_mode(&unposed);
        let runs_foreign_code = choice.image.is_some_and(|image| match image.target() {
            Target::Gfx(built) => amd::family(real) != Some(&built.processor),
            _ => true,
        });
        if runs_foreign_code && pose != Pose::ReportedToWork {
            let is_hopeless = pose == Pose::AcrossGenerations;
            choice.verdict = if is_hopeless { Verdict::No } else { Verdict::Uncertain };
            choice.image = choice.image.filter(|_| !is_hopeless);
        }
        explain::with_override(choice, &unposed, real, posed, &pose)
    }

    /// A typed AMD target may leave out xnack or sramecc. The answer stands only if it holds either way.
    fn in_every_mode(&self, platform: &Platform) -> Choice<'a> {
        let Target::Gfx(device) = &platform.target else { return self.as_given(platform, platform) };
        let in_mode = |mode: Gfx| {
            let choice =
                self.as_given(&Platform { target: Target::Gfx(mode.clone()), ..platform.clone() }, platform);
            (mode, choice)
        };
        let mut choices: Vec<_> = amd::modes(device).into_iter().map(in_mode).collect();
        choices.sort_by_key(|(_, choice)| choice.verdict);
        let (worst_mode, worst) = choices.pop().expect("a device has at least one mode");
        match choices.first() {
            Some((mode, best)) if best.image.is_some() && worst.verdict == Verdict::No => {
                explain::depends_on_mode(best, device, mode)
            }
            Some((_, first)) if first.verdict == worst.verdict && worst_mode != *device => first.clone(),
            _ => worst,
        }
    }

    /// Judges for `platform`, and words the answer for the device as it was `named`.
    fn as_given(&self, platform: &Platform, named: &Platform) -> Choice<'a> {
        let judged: Vec<_> = self.images.iter().map(|&image| (image, self.fit(image, platform))).collect();
        let fits = judged.iter().filter_map(|&(image, fit)| Some((image, fit.ok()?)));
        if let Some((image, fit)) = fits.min_by_key(|&(_, fit)| Reverse(fit)) {
            let verdict = if fit.is_native { Verdict::Native } else { Verdict::Jit };
            return explain::fits(verdict, image, named);
        }
        let distance = |image: &Image| match (image.target(), &platform.target) {
            (Target::Gfx(built), Target::Gfx(device)) => {
                let number = |gfx: &Gfx| {
                    gfx.numbers().map_or(0, |[major, minor, step]| major << 8 | minor << 4 | step)
                };
                number(built).abs_diff(number(device))
            }
            (built, device) => built.sm().zip(device.sm()).map_or(0, |(a, b)| a.number.abs_diff(b.number)),
        };
        let misses = judged.iter().filter_map(|&(image, fit)| Some((image, fit.err()?)));
        match misses.min_by_key(|&(image, obstacle)| (Reverse(obstacle), distance(image))) {
            Some((image, obstacle)) => explain::refusal(obstacle, image, &self.images, platform, named),
            None => Choice {
                verdict: Verdict::No,
                image: None,
                reason: "there is no image".into(),
                fixes: Vec::new(),
            },
        }
    }

    fn fit(&self, image: &Image, platform: &Platform) -> Result<Fit, Obstacle> {
        let vendor = Vendor::of(image.target());
        let fit = match &platform.target {
            _ if image.kind() == Kind::Unknown && *image.target() == Target::unknown() => {
                Err(Obstacle::UnreadKind)
            }
            device if vendor != Vendor::of(device) => Err(Obstacle::OtherVendor),
            Target::Sm(sm) | Target::Compute(sm) | Target::Lto(sm) => {
                nvidia::fit(image, *sm, platform.driver)
            }
            Target::Gfx(gfx) => amd::fit(image, gfx, platform.driver),
            device if device == image.target() => Ok(Fit::new(image, 0)),
            _ => Err(Obstacle::OtherCpu),
        };
        let may_fit = fit.is_ok() || fit.is_err_and(Obstacle::is_doubt);
        if may_fit && !self.can_compile && !code::is_readable(image.kind()) {
            Err(Obstacle::NeedsCompiler)
        } else {
            fit
        }
    }
}
