//! `omptgt run`.

mod args;
mod bind;
mod execute;
mod expect;
mod guard;
mod report;
mod select;

use std::path::Path;

pub use self::args::Args;
use self::bind::Bound;
use self::expect::Tolerance;
use self::report::Report;
use self::select::Selection;
use super::failure::{Exit, Failure, Outcome};
use super::output::Output;
use super::save;
use crate::image::{Kernel, Kind};
use crate::input::argument::npy;
use crate::input::argument::spec::Direction;
use crate::omp::launch_plan;
use crate::runtime::{DeviceInfo, Dims, Options, Runtime, Trace, limits};

pub fn run(args: &Args, out: &mut Output) -> Outcome {
    let trace = args.trace.as_ref().map(|_| Trace::default());
    // Exact allocations, so that running past a buffer's end is more likely to fault.
    let runtime = Runtime::new(Options { pool_limit: 0, trace: trace.clone(), ..Options::from_env()? });
    let selection = select::select(args, &runtime)?;
    let dims = dims(args, &selection);
    let arguments = bind::bind(args, &selection.kernel, selection.image.kind() == Kind::Host)?;
    if let Some(device) = &selection.device {
        check_shape(args, device, &selection.kernel, &dims)?;
    }
    let expected = args
        .expect
        .iter()
        .map(|text| bind::expectation(&arguments, text, args.seed))
        .collect::<Outcome<Vec<_>>>()?;
    let saves = args
        .save
        .iter()
        .map(|text| bind::find_buffer(&arguments, "--save", text))
        .collect::<Outcome<Vec<_>>>()?;
    saves
        .iter()
        .map(|(.., path)| Path::new(path))
        .chain(args.trace.as_deref())
        .try_for_each(save::check_destination)?;
    if selection.kernel.params.is_none()
        && selection.image.kind() == Kind::Host
        && !selection.kernel.is_openmp_region()
    {
        out.warn("the image does not record this function's parameters, so the arguments are not checked; build it with -g");
    }

    let device = selection
        .device
        .as_ref()
        .filter(|_| !args.dry_run)
        .map(|device| runtime.open(&device.id))
        .transpose()?;
    let execute = |device| {
        let _guard = guard::Guard::new(out.wants_json());
        execute::execute(args, &device, &selection, dims, &arguments)
    };
    let results = device.map(execute).transpose();
    if let Some((path, trace)) = args.trace.as_ref().zip(trace).filter(|_| !args.dry_run) {
        save::write_file(path, true, |file| trace.write(file))?;
    }
    let results = results?;
    let output_of = |index: usize| results.as_ref()?.outputs[index].as_ref();

    let tolerance = Tolerance { absolute: args.atol.unwrap_or(0.0), relative: args.rtol };
    let compare = |(index, expected): &(usize, _)| {
        let found = output_of(*index)?;
        let is_poisoned = matches!(arguments[*index].bound, Bound::Buffer { direction: Direction::Out, .. });
        Some((
            *index,
            expect::compare(found, expected, tolerance, is_poisoned.then(|| bind::poison(found.element))),
        ))
    };
    let comparisons: Vec<_> = expected.iter().filter_map(compare).collect();
    for (array, path) in
        saves.iter().filter_map(|&(index, _, path)| Some((output_of(index)?, Path::new(path))))
    {
        let is_npy = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
        save::write_file(path, true, |file| {
            if is_npy { npy::write(array, file) } else { file.write_all(&array.bytes) }
        })?;
    }

    let report = Report {
        selection: &selection,
        dims,
        arguments: &arguments,
        results: results.as_ref(),
        comparisons: &comparisons,
    };
    if out.wants_json() {
        out.json(&report.json())
    } else {
        report.print(out)
    }
    Ok(if comparisons.iter().all(|(_, comparison)| comparison.passed) { Exit::Success } else { Exit::No })
}

fn dims(args: &Args, Selection { device, kernel, .. }: &Selection) -> Dims {
    let region = kernel.openmp.zip(device.as_ref().and_then(|device| device.limits));
    let default =
        region.map(|(region, limits)| launch_plan::default_dims(&region, &limits)).unwrap_or_default();
    let block = args.block.or(kernel.required_block).unwrap_or(default.block);
    let covering =
        args.threads.map(|threads| [0, 1, 2].map(|axis| threads[axis].div_ceil(block[axis].max(1))));
    Dims { grid: args.grid.or(covering).unwrap_or(default.grid), block, shared: args.shared }
}

fn check_shape(args: &Args, device: &DeviceInfo, kernel: &Kernel, dims: &Dims) -> Outcome<()> {
    limits::check(device, kernel, dims).map_err(|refusal| {
        Failure::usage(refusal.reason).help(format!("try: {}", args.shaped(refusal.corrected).command_line()))
    })
}
