//! What OpenMP adds to the runtime.

pub(crate) mod launch_plan;
