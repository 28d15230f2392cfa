//! Reasons and fixes, in words.

use std::collections::BTreeSet;

use super::amd::{self, Pose};
use super::drivers::{self, GENERIC_SINCE, ZSTD_SINCE, describe_cuda};
use super::nvidia::TEGRA_JOINS;
use super::obstacle::{Feature, Obstacle, Vendor};
use super::{Choice, Platform, Verdict};
use crate::chips::THOR;
use crate::image::{Gfx, Image, Kind, Sm, Target, Variant, Version};
use crate::text;

const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";

/// `the sm_90 cubin`.
fn the(image: &Image) -> String {
    let noun = match image.kind() {
        Kind::Cubin => "cubin",
        Kind::Ptx => "PTX",
        Kind::LtoIr => "LTO-IR",
        Kind::TileIr => "Tile IR",
        Kind::CodeObject => "code object",
        Kind::Bitcode => "bitcode",
        Kind::Spirv => "SPIR-V",
        Kind::Host | Kind::Unknown => "image",
    };
    format!("the {} {noun}", image.target())
}

/// How to build for a device, in the words of each common build system.
pub(crate) fn rebuild(device: &Target) -> String {
    match device {
        Target::Gfx(Gfx { processor, .. }) => format!(
            "rebuild for {processor}: clang or hipcc --offload-arch={processor}; \
             CMake -DCMAKE_HIP_ARCHITECTURES={processor}; PyTorch PYTORCH_ROCM_ARCH={processor}"
        ),
        Target::Sm(sm) | Target::Compute(sm) | Target::Lto(sm) => {
            let n = sm.number;
            let since =
                drivers::cuda_for_target(&Target::Sm(Sm::new(n, Variant::Plain))).filter(|v| v.major >= 12);
            let toolkit = since.map(|version| format!(" with CUDA {version} or later")).unwrap_or_default();
            format!(
                "rebuild for sm_{n}{toolkit}: nvcc -gencode=arch=compute_{n},code=sm_{n}; clang --offload-arch=sm_{n}; \
                 CMake -DCMAKE_CUDA_ARCHITECTURES={n}; PyTorch TORCH_CUDA_ARCH_LIST={}.{}",
                sm.major(),
                sm.minor()
            )
        }
        other => {
            format!("build an image for {other}: clang -fopenmp -fopenmp-targets={other}-unknown-linux-gnu")
        }
    }
}

pub(super) fn fits<'a>(verdict: Verdict, image: &'a Image, platform: &Platform) -> Choice<'a> {
    let (it, device) = (the(image), &platform.target);
    let reason = match (image.target(), device) {
        _ if verdict == Verdict::Jit => {
            format!("no machine code fits {device}; {it} is compiled when it is loaded")
        }
        (Target::Sm(built), Target::Sm(chip)) if built.number != chip.number => {
            format!("{it} fits: a cubin also runs on later minor versions of its major version")
        }
        (Target::Gfx(built), Target::Gfx(chip)) if built.processor != chip.processor => format!(
            "{it} fits, as {} is in that family; the runtime must know the family, as ROCm {GENERIC_SINCE} does",
            chip.processor
        ),
        _ => format!("{it} fits"),
    };
    let fixes = if verdict == Verdict::Jit { vec![rebuild(device)] } else { Vec::new() };
    Choice { verdict, image: Some(image), reason, fixes }
}

pub(super) fn refusal<'a>(
    obstacle: Obstacle,
    image: &'a Image,
    all: &[&Image],
    platform: &Platform,
    named: &Platform,
) -> Choice<'a> {
    let vendor = Vendor::of(&platform.target);
    let (mut reason, fixes) = match vendor {
        Vendor::Nvidia => nvidia_refusal(obstacle, image, platform),
        Vendor::Amd => amd_refusal(obstacle, image, all, platform, named),
        Vendor::Host | Vendor::Other => None,
    }
    .unwrap_or_else(|| common_refusal(obstacle, image, named));
    if obstacle <= Obstacle::OneChipOnly {
        let targets: BTreeSet<_> = all.iter().map(|image| image.target()).collect();
        let has_ptx = targets.iter().any(|target| matches!(target, Target::Compute(_)));
        let lacks_ptx = vendor == Vendor::Nvidia && obstacle != Obstacle::OtherVendor && !has_ptx;
        let is_exact = |target: &&&Target| target.sm().is_some_and(|sm| sm.variant == Variant::Exact);
        let exact = targets.iter().rfind(is_exact).filter(|_| obstacle == Obstacle::OtherMajor);
        let exact = exact.map(|target| format!("; {target} fits one chip only")).unwrap_or_default();
        reason += &format!(
            ". Found {}{}{exact}",
            text::short_list(&targets, 16),
            if lacks_ptx { ", and no PTX" } else { "" }
        );
    }
    match obstacle.is_doubt() {
        true => Choice { verdict: Verdict::Uncertain, image: Some(image), reason, fixes },
        false => Choice { verdict: Verdict::No, image: None, reason, fixes },
    }
}

type Wording = (String, Vec<String>);

fn common_refusal(obstacle: Obstacle, image: &Image, platform: &Platform) -> Wording {
    let (it, device) = (the(image), &platform.target);
    let reason = match obstacle {
        Obstacle::OtherVendor => {
            let (built, wanted) = (Vendor::of(image.target()), Vendor::of(device));
            let reason = format!("the code is for {built}, and {device} is not one");
            return (reason, vec![format!("install the build for {wanted}"), rebuild(device)]);
        }
        Obstacle::NeedsCompiler => {
            let reason =
                format!("{it} is for this device, but is not machine code or PTX, so it cannot be loaded");
            return (reason, vec!["link it into a program or library, and use that".into(), rebuild(device)]);
        }
        Obstacle::OtherCpu => format!("{it} is for another CPU than {device}"),
        _ => format!("nothing that we read fits {device}, but {it} is in a form that we do not read"),
    };
    (reason, vec![rebuild(device)])
}

fn nvidia_refusal(obstacle: Obstacle, image: &Image, platform: &Platform) -> Option<Wording> {
    let (it, device) = (the(image), &platform.target);
    let (built, chip) = (image.target().sm()?, device.sm()?);
    let driver = platform.driver.map(describe_cuda).unwrap_or_default();
    let knows_chip = drivers::cuda_for_target(&Target::Sm(Sm::new(chip.number, Variant::Plain)));
    let upgrade = |needs: Version| {
        format!("upgrade the driver to {} or later", describe_cuda(needs.max(knows_chip.unwrap_or(needs))))
    };
    let mut fixes = vec![rebuild(device)];
    let mut reason = match obstacle {
        Obstacle::OtherMajor => format!(
            "no cubin is for {}.x, as {device} needs: the nearest, {it}, has major version {}, and a cubin runs only within its major version",
            chip.major(),
            built.major()
        ),
        Obstacle::LaterMinor => format!(
            "{it} has minor version {} and {device} has {}; a cubin runs on its own minor version and later ones",
            built.minor(),
            chip.minor()
        ),
        Obstacle::OneChipOnly | Obstacle::OneDistantChip => {
            format!(
                "{it} runs on sm_{} and not on {device}; a target with the `a` suffix fits one chip only",
                built.number
            )
        }
        Obstacle::OutsideFamily => format!(
            "{it} is for the family of sm_{} and {device} is outside it; the `f` suffix confines code to one family",
            built.number
        ),
        Obstacle::PtxForLaterChip => {
            format!(
                "{it} is for a later chip than {device}; it compiles only for its own target and later ones"
            )
        }
        Obstacle::PtxVersion { needs } => {
            fixes.push(upgrade(needs));
            format!(
                "no cubin fits {device} and only {it} does, but it is PTX {}, which needs {}; the driver is {driver}",
                image.identity.format?,
                describe_cuda(needs)
            )
        }
        Obstacle::Toolkit { major } => {
            let needs = Version::new(major, 0);
            fixes = vec![upgrade(needs), format!("use a build made with CUDA {}", platform.driver?.major)];
            format!(
                "{it} fits the chip, but CUDA {major} made it, so it needs {}; the driver is {driver}",
                describe_cuda(needs)
            )
        }
        Obstacle::Zstd => {
            fixes = vec![
                "rebuild with nvcc --compress-mode=speed, which gives LZ4, or =none".into(),
                upgrade(ZSTD_SINCE),
            ];
            format!(
                "{it} fits the chip, but its zstd compression needs {}; the driver is {driver}",
                describe_cuda(ZSTD_SINCE)
            )
        }
        Obstacle::Tegra => {
            let n = built.number.min(chip.number);
            fixes.push(format!(
                "add PTX, which Tegra compiles too: nvcc -gencode=arch=compute_{n},code=compute_{n}"
            ));
            format!(
                "{it} has the major version of {device}, but NVIDIA does not guarantee cubins between Tegra and \
                 other chips before CUDA {TEGRA_JOINS}"
            )
        }
        Obstacle::ThorRenamed => format!("{it} may fit {device}, but NVIDIA does not promise it"),
        _ => return None,
    };
    if chip.number == THOR.1 || obstacle == Obstacle::ThorRenamed {
        reason += &format!(" (Thor is sm_{} from CUDA 13 on, and was sm_{} before)", THOR.1, THOR.0);
    }
    Some((reason, fixes))
}

fn feature_name(feature: Feature) -> &'static str {
    if feature == Feature::Xnack { "xnack" } else { "sramecc" }
}

fn on_off(setting: bool) -> &'static str {
    if setting { "on" } else { "off" }
}

fn without_feature(feature: Feature, device: &Gfx) -> String {
    format!(
        "rebuild with {} left unset, which fits both modes: --offload-arch={}",
        feature_name(feature),
        device.processor
    )
}

fn amd_refusal(
    obstacle: Obstacle,
    image: &Image,
    all: &[&Image],
    platform: &Platform,
    named: &Platform,
) -> Option<Wording> {
    let (Target::Gfx(built), Target::Gfx(device)) = (image.target(), &platform.target) else { return None };
    let (it, processor) = (the(image), &device.processor);
    let rocm = platform.driver.map(|version| version.to_string()).unwrap_or_default();
    let upgrade = |needs: Version| format!("upgrade to ROCm {needs} or later");
    Some(match obstacle {
        Obstacle::OtherProcessor | Obstacle::OutsideGenericFamily => {
            other_processor(image, all, device, platform)
        }
        Obstacle::Feature { feature, image: wanted } => {
            let name = feature_name(feature);
            let mut fixes = vec![without_feature(feature, device)];
            let actual = match if feature == Feature::Xnack { device.xnack } else { device.sramecc } {
                Some(setting) => format!("has it {}", on_off(setting)),
                None => "does not support it".into(),
            };
            if feature == Feature::Xnack && device.xnack.is_some() {
                let value = u8::from(wanted);
                fixes.push(format!(
                    "ask for that mode with HSA_XNACK={value}, which the kernel driver may refuse"
                ));
            }
            let reason = format!(
                "the processor matches and {name} differs: {it} needs it {}, and {} {actual}",
                on_off(wanted),
                named.target
            );
            (reason, fixes)
        }
        Obstacle::CodeObjectVersion { needs } => {
            let version = image.identity.format?.major;
            let loads = |older: &u32| drivers::rocm_for_code_object(*older) <= platform.driver;
            let older = (3..version).rev().find(loads)?;
            let reason = format!(
                "{it} fits the chip, but is code object v{version} (ELF ABI version {}), which needs ROCm {needs}; \
                 this is ROCm {rocm}",
                version - 2
            );
            (reason, vec![format!("rebuild with -mcode-object-version={older}"), upgrade(needs)])
        }
        Obstacle::GenericNeedsRocm => {
            let reason = format!(
                "{it} fits {processor}, but the runtime must know that family, which takes ROCm {GENERIC_SINCE}; \
                 this is ROCm {rocm}"
            );
            (reason, vec![rebuild(&platform.target), upgrade(GENERIC_SINCE)])
        }
        Obstacle::Mislabelled => {
            let label = image.mislabelled.as_deref()?;
            let reason = format!(
                "an image is built for {built}, but its bundle calls it {label}, and HIP goes by that"
            );
            (reason, vec![rebuild(&platform.target)])
        }
        _ => return None,
    })
}

fn other_processor(image: &Image, all: &[&Image], device: &Gfx, platform: &Platform) -> Wording {
    let processor = &device.processor;
    let family = amd::family(device);
    let mut fixes = vec![rebuild(&platform.target)];
    let mut reason = match image.target() {
        Target::Gfx(built) if built.is_generic() => {
            format!("{processor} is not in the family of {}", the(image))
        }
        _ => format!(
            "the processor differs: {} is not for {processor}, and AMD code runs only on the processor it names",
            the(image)
        ),
    };
    let Some(family) = family else { return (reason, fixes) };
    fixes.push(format!(
        "rebuild for the whole family, with ROCm {GENERIC_SINCE} or later: --offload-arch={family}"
    ));
    let relatives = all.iter().filter_map(|image| match image.target() {
        Target::Gfx(built) if amd::family(built) == Some(family) => Some(built),
        _ => None,
    });
    match relatives.min_by_key(|built| amd::pose(device, built) != Pose::ReportedToWork) {
        Some(built) if amd::pose(device, built) == Pose::ReportedToWork => {
            reason += &format!("; {} is in the same family", built.processor);
            let variable = platform.kfd_node.map_or(OVERRIDE.into(), |node| format!("{OVERRIDE}_{node}"));
            let value = built
                .numbers()
                .map(|[major, minor, step]| format!("{major}.{minor}.{step}"))
                .unwrap_or_default();
            fixes.push(format!(
                "set {variable}={value}: AMD does not support it, but in this family it is reported to work"
            ));
        }
        Some(built) => {
            reason += &format!("; {} is in the same family, but is no substitute", built.processor)
        }
        None => {}
    }
    (reason, fixes)
}

/// `best` holds in `mode`, and nothing fits in some other mode that `device` leaves open.
pub(super) fn depends_on_mode<'a>(best: &Choice<'a>, device: &Gfx, mode: &Gfx) -> Choice<'a> {
    let pins_xnack =
        best.image.is_some_and(|image| matches!(image.target(), Target::Gfx(gfx) if gfx.xnack.is_some()));
    let (feature, setting) = match pins_xnack && device.xnack.is_none() {
        true => (Feature::Xnack, mode.xnack),
        false => (Feature::Sramecc, mode.sramecc),
    };
    let name = feature_name(feature);
    let reason = format!(
        "it depends on {name}, which {device} leaves open: {} needs it {}",
        best.image.map(the).unwrap_or_default(),
        on_off(setting == Some(true))
    );
    let name_it = format!("name the device's mode, as rocminfo shows it: --target {mode}");
    Choice {
        verdict: Verdict::Uncertain,
        image: best.image,
        reason,
        fixes: vec![name_it, without_feature(feature, device)],
    }
}

/// Adds what an override means to a choice made for the chip that a GPU poses as.
pub(super) fn with_override<'a>(
    mut choice: Choice<'a>,
    unposed: &Choice,
    real: &Gfx,
    posed: &Gfx,
    pose: &Pose,
) -> Choice<'a> {
    let (real, posed) = (&real.processor, &posed.processor);
    let situation = format!("the GPU is a {real}, which {OVERRIDE} makes report {posed}");
    if choice.verdict.fits() {
        choice.reason += &format!("; {situation}");
        return choice;
    }
    let danger = match pose {
        Pose::AcrossGenerations => ": that crosses generations, and ends in memory faults",
        Pose::Risky => ": one chip's code on another can give wrong results or hang the machine",
        Pose::ReportedToWork => "",
    };
    let unset = match unposed.image {
        Some(image) => format!("unset {OVERRIDE}: without it {} fits", the(image)),
        None => format!("unset {OVERRIDE}"),
    };
    choice.reason = format!("{situation}{danger}. As {posed}: {}", choice.reason);
    choice.fixes = std::iter::once(unset).chain(unposed.fixes.iter().cloned()).collect();
    choice
}
