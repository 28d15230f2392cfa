//! How a kernel that clang made from a target region is launched.

use crate::image::{ExecutionMode, OpenMpKernel};
use crate::runtime::{Buffer, Dims, Limits, Result, Stream};

/// Blocks to each multiprocessor, which is enough to hide latency.
const TEAMS_PER_UNIT: u32 = 4;
const THREADS_PER_TEAM: u32 = 128;

/// The shape for a region when nothing else is asked for.
pub(crate) fn default_dims(kernel: &OpenMpKernel, limits: &Limits) -> Dims {
    let threads = kernel.max_threads.unwrap_or(THREADS_PER_TEAM).min(limits.max_threads);
    // A region without `teams` has a maximum of 1, and would run once for each further team.
    let teams = match kernel.mode {
        ExecutionMode::Bare => 1,
        _ => kernel.max_teams.unwrap_or(TEAMS_PER_UNIT * limits.compute_units),
    };
    Dims::linear(teams.max(kernel.min_teams.unwrap_or(1)), threads)
}

/// The memory behind a region's hidden first parameter, from LLVM 19 to 22: two counters, and the address of
/// the buffer for a reduction across teams.
pub(crate) fn launch_environment(kernel: Option<&OpenMpKernel>, stream: &mut Stream) -> Result<Buffer> {
    const HEADER: usize = 256;
    let records =
        kernel.map_or(0, |kernel| kernel.reduction_size as usize * kernel.reduction_records as usize);
    let environment = stream.device().alloc(HEADER.saturating_add(records))?;
    let fields = [0, environment.address() + HEADER as u64].map(u64::to_ne_bytes);
    stream.write(&environment.slice(0..16)?, fields.as_flattened())?;
    Ok(environment)
}
