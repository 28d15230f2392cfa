//! The environment variables of an OpenMP program.

use std::path::PathBuf;

use crate::runtime::{Error, Options, Result};
use crate::text::printable;

pub(crate) const PROFILE_VARIABLE: &str = "OMPTGT_PROFILE";
pub(crate) const TRACE_VARIABLE: &str = "OMPTGT_TRACE";
/// As many as LLVM's library offers, since programs built for the CPU may count on them.
const HOST_DEVICES: usize = 4;
const RANK_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

/// `OMP_TARGET_OFFLOAD`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Offload {
    Disabled,
    Default,
    Mandatory,
}

pub(super) struct Settings {
    pub offload: Offload,
    pub runtime: Options,
    pub info: u32,
    pub most_teams: Option<u32>,
    pub most_threads: Option<u32>,
    pub stack_size: Option<usize>,
    pub heap_size: Option<usize>,
    pub shared_size: u32,
    /// Whether to use host memory in place wherever a device reaches it. By default, only on an integrated GPU.
    pub zero_copy: Option<bool>,
    /// Whether a GPU is opened when a program is registered, and not at its first use.
    pub starts_early: bool,
    /// Whether a region that copies nothing returns before its kernel has ended.
    pub queues_regions: bool,
    /// Whether a `nowait` region may be queued behind those that it depends on.
    pub queues_ahead: bool,
    pub default_device: Option<usize>,
    /// The process's number in a job of MPI or Slurm.
    pub rank: Option<u32>,
    pub profile: bool,
    pub trace: Option<PathBuf>,
}

fn text(variable: &str) -> Option<String> {
    let value = std::env::var_os(variable)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn number<T: TryFrom<i64>>(variable: &str) -> Result<Option<T>> {
    let parse = |value: String| {
        let number =
            value.strip_prefix("0x").map_or_else(|| value.parse(), |hex| i64::from_str_radix(hex, 16));
        let refusal = || {
            Error::invalid(format!("{variable} cannot be `{}`: it takes a whole number", printable(&value)))
        };
        number.ok().and_then(|number| number.try_into().ok()).ok_or_else(refusal)
    };
    text(variable).map(parse).transpose()
}

impl Settings {
    /// libomp reads the `OMP_` variables too, and warns of a bad value, which both then ignore.
    pub fn from_env() -> Result<Self> {
        let cap = |variable| number::<u32>(variable).ok().flatten().filter(|&cap| cap > 0);
        let trace = std::env::var_os(TRACE_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        let mut runtime = Options::from_env()?;
        if text("OMPTGT_HOST_DEVICES").is_none() {
            runtime.host_devices = HOST_DEVICES;
        }
        Ok(Self {
            offload: match text("OMP_TARGET_OFFLOAD").map(|value| value.to_lowercase()).as_deref() {
                Some("disabled") => Offload::Disabled,
                Some("mandatory") => Offload::Mandatory,
                _ => Offload::Default,
            },
            runtime,
            // -1 is the usual way to ask for everything.
            info: number::<i64>("LIBOMPTARGET_INFO")?.unwrap_or(0) as u32,
            most_teams: cap("OMP_NUM_TEAMS"),
            most_threads: cap("OMP_TEAMS_THREAD_LIMIT"),
            stack_size: number("LIBOMPTARGET_STACK_SIZE")?,
            heap_size: number("LIBOMPTARGET_HEAP_SIZE")?,
            shared_size: number("LIBOMPTARGET_SHARED_MEMORY_SIZE")?.unwrap_or(0),
            zero_copy: number::<u32>("OMPTGT_ZERO_COPY")?.map(|value| value > 0),
            starts_early: number::<u32>("OMPTGT_EARLY_START")?.is_none_or(|value| value > 0),
            queues_regions: number::<u32>("OMPTGT_QUEUE_REGIONS")?.is_some_and(|value| value > 0),
            queues_ahead: number::<u32>("OMPTGT_QUEUE_AHEAD")?.is_none_or(|value| value > 0),
            default_device: number("OMP_DEFAULT_DEVICE").ok().flatten(),
            rank: RANK_VARIABLES.into_iter().find_map(|variable| number(variable).ok()?),
            profile: number::<u32>(PROFILE_VARIABLE)?.is_some_and(|value| value > 0),
            trace,
        })
    }
}
