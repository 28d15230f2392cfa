//! Loads the kernel, launches it, and copies its buffers back.

use std::time::{Duration, Instant};

use super::Args;
use super::bind::{Argument, Bound};
use super::select::Selection;
use crate::bench::Timing;
use crate::cmd::failure::{Exit, Failure, Outcome};
use crate::cmd::output::{self, duration};
use crate::input::argument::array::Array;
use crate::input::argument::spec::Direction;
use crate::omp::launch_plan;
use crate::runtime::{Arg, Buffer, Device, Dims, ErrorKind, Kernel, Stream};
use crate::text::printable;

pub struct Results {
    /// For each argument, what was copied back.
    pub outputs: Vec<Option<Array>>,
    pub load: Duration,
    pub first_launch: Duration,
    pub timed: Option<Timing>,
}

struct Session<'a> {
    args: &'a Args,
    arguments: &'a [Argument],
    dims: Dims,
    kernel: Kernel,
    stream: Stream,
    buffers: Vec<Option<Buffer>>,
}

pub fn execute(
    args: &Args,
    device: &Device,
    selection: &Selection,
    dims: Dims,
    arguments: &[Argument],
) -> Outcome<Results> {
    let start = Instant::now();
    // SAFETY: running this file's code is what the user asked for.
    let kernel = unsafe { device.load([&selection.image])? }.kernel(&selection.kernel.name)?;
    let load = start.elapsed();
    // Only now is the register count of PTX known.
    super::check_shape(args, device.info(), kernel.info(), &dims)?;

    let allocate = |argument: &Argument| match &argument.bound {
        Bound::Buffer { array, .. } => device.alloc(array.bytes.len()).map(Some),
        Bound::Value { .. } => Ok(None),
    };
    let buffers = arguments.iter().map(allocate).collect::<Result<_, _>>()?;
    let mut session = Session { args, arguments, dims, kernel, stream: device.stream()?, buffers };
    let results = session.run(load);
    if results.is_err() {
        // A kernel may still be running, and freeing anything would wait for it.
        std::mem::forget(session);
    }
    results
}

impl Session<'_> {
    fn run(&mut self, load: Duration) -> Outcome<Results> {
        let first_launch = self.launch()?;
        let mut outputs = Vec::new();
        for (argument, buffer) in self.arguments.iter().zip(&self.buffers) {
            outputs.push(match (&argument.bound, buffer) {
                (Bound::Buffer { direction: Direction::Out | Direction::InOut, array }, Some(buffer)) => {
                    let mut array = array.clone();
                    self.stream.read(&mut array.bytes, buffer)?;
                    Some(array)
                }
                _ => None,
            });
        }
        let warmup = self.args.warmup as usize;
        let runs = self.args.runs.unwrap_or(if warmup > 0 { 1 } else { 0 }) as usize;
        let progress = output::progress("timing");
        progress.set_length((warmup + runs) as u64);
        let times =
            progress.wrap_iter(0..warmup + runs).map(|_| self.launch()).collect::<Outcome<Vec<_>>>()?;
        Ok(Results { outputs, load, first_launch, timed: Timing::of(times[warmup..].to_vec()) })
    }

    /// Restores the inputs, and returns the time of one launch by the device's clock.
    fn launch(&mut self) -> Outcome<Duration> {
        let info = self.kernel.info();
        let environment = info
            .is_openmp_region()
            .then(|| launch_plan::launch_environment(info.openmp.as_ref(), &self.dims, &mut self.stream))
            .transpose()?;
        let mut values: Vec<Arg> = environment.iter().map(Arg::from).collect();
        for (argument, buffer) in self.arguments.iter().zip(&self.buffers) {
            match (&argument.bound, buffer) {
                (Bound::Value { bytes, ty: Some(ty), .. }, _) => values.push(Arg::number(bytes, *ty)),
                (Bound::Value { bytes, .. }, _) => values.push(Arg::bytes(bytes)),
                (Bound::Buffer { array, .. }, Some(buffer)) => {
                    self.stream.write(buffer, &array.bytes)?;
                    values.push(buffer.into());
                }
                (Bound::Buffer { .. }, None) => {}
            }
        }
        self.stream.sync()?;

        let timeout = if self.args.timeout.is_zero() { Duration::MAX } else { self.args.timeout };
        let mut timed_launch = || {
            let start = self.stream.record_timed()?;
            // SAFETY: running this kernel with these arguments is what the user asked for.
            unsafe { self.stream.launch(&self.kernel, self.dims, &values)? };
            let end = self.stream.record_timed()?;
            self.stream.sync_timeout(timeout)?.then(|| end.since(&start)).transpose()
        };
        match timed_launch() {
            Ok(Some(time)) => Ok(time),
            Ok(None) => {
                let message = format!("{} timed out: it was still running after {}", printable(&info.demangled), duration(timeout));
                Err(Failure::new(Exit::DeviceFailed, message).help("if it is only slow, raise --timeout; 0 waits for ever"))
            }
            Err(error) if error.kind() == ErrorKind::Fault => {
                Err(Failure::from(error).help("compare the counts that you pass with the sizes of the buffers, and check the arguments' order"))
            }
            Err(error) => Err(error.into()),
        }
    }
}
