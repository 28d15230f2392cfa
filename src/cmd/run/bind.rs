//! Matches the arguments of a command with the parameters of its kernel.

use super::Args;
use crate::cmd::failure::{Failure, Outcome};
use crate::image::{Kernel, Param, ParamType};
use crate::input::argument::array::Array;
use crate::input::argument::element::{Element, Value};
use crate::input::argument::spec::{self, Direction, Init, Spec};
use crate::runtime::mismatch;
use crate::text::{self, printable};

pub enum Bound {
    /// A number or a pointer; with no type, the bytes of a struct.
    Value {
        bytes: Vec<u8>,
        ty: Option<ParamType>,
        shown: String,
    },
    Buffer {
        direction: Direction,
        array: Array,
    },
}

pub struct Argument {
    /// The name that the command gives it, or else the parameter's own.
    pub name: Option<String>,
    pub bound: Bound,
}

/// What an `out:` buffer starts with: NaN in floats, and an unlikely number in integers.
pub fn poison(element: Element) -> u8 {
    if element.is_float() { 0xff } else { 0xa5 }
}

/// The parameters that the command supplies, where they are known.
fn visible_params(kernel: &Kernel) -> Option<Vec<Param>> {
    let params = kernel.params.clone()?;
    if !kernel.is_openmp_region() {
        return Some(params);
    }
    // After its hidden first parameter, a region takes everything in 64 bits, whatever the type in the source.
    Some(
        params
            .into_iter()
            .skip(1)
            .map(|param| Param { ty: param.ty.filter(|&ty| ty == ParamType::Pointer), ..param })
            .collect(),
    )
}

pub fn bind(args: &Args, kernel: &Kernel, is_on_host: bool) -> Outcome<Vec<Argument>> {
    let words = &args.arguments;
    let params = visible_params(kernel);
    let name = printable(&kernel.demangled);
    let by_value =
        params.iter().flatten().find(|param| param.ty == Some(ParamType::Aggregate) || param.size > 8);
    if let Some(param) = by_value.filter(|_| is_on_host) {
        let message = format!(
            "{name} has the parameter `{}`, and a host kernel takes and returns only numbers and pointers",
            printable(&param.declaration())
        );
        return Err(Failure::usage(message));
    }
    let specs = words.iter().enumerate().map(|(index, word)| {
        spec::parse(spec::split_name(word).1)
            .map_err(|cause| Failure::usage(format!("argument {index}: {cause}")).at(words, index))
    });
    let specs = specs.collect::<Outcome<Vec<_>>>()?;
    let with_correction = |failure: Failure| match &params {
        Some(params) => {
            let is_guess = params.iter().any(|param| param.ty.is_none());
            let lead = if is_guess {
                "the image lacks some types, so check each against the source, and run"
            } else {
                "edit and run"
            };
            failure.help(format!("{lead}: {}", corrected(args, kernel, params, &specs)))
        }
        None => failure,
    };
    if let Some(params) = params.as_ref().filter(|params| params.len() != words.len()) {
        let (wanted, given) = (text::count(params.len(), "argument"), words.len());
        let list = text::list(params.iter().map(Param::declaration));
        let list = if params.is_empty() { String::new() } else { format!(": {}", printable(&list)) };
        return Err(with_correction(Failure::usage(format!("{name} takes {wanted}, not {given}{list}"))));
    }

    let mut arguments: Vec<Argument> = Vec::new();
    for (index, (word, spec)) in words.iter().zip(&specs).enumerate() {
        let param = params.as_ref().map(|params| &params[index]);
        let refuse =
            |cause: String| Failure::usage(format!("argument {index} of {name}: {cause}")).at(words, index);
        let given_name = spec::split_name(word).0;
        let is_taken = |name| words[..index].iter().any(|earlier| spec::split_name(earlier).0 == Some(name));
        if let Some(name) = given_name.filter(|&name| is_taken(name) || name.parse::<usize>().is_ok()) {
            return Err(refuse(format!("the name `{name}` is taken; numbers stand for places")));
        }
        let bound = match scalar(spec, param, kernel).map_err(|cause| with_correction(refuse(cause)))? {
            Some(bound) => bound,
            None => buffer(spec, args.seed.wrapping_add(index as u64)).map_err(refuse)?,
        };
        arguments
            .push(Argument { name: given_name.map(String::from).or_else(|| param?.name.clone()), bound });
    }
    Ok(arguments)
}

/// Checks any argument against its parameter, and binds it unless it is a buffer.
fn scalar(spec: &Spec, param: Option<&Param>, kernel: &Kernel) -> Result<Option<Bound>, String> {
    let number = |element: Element, value: Value| {
        (element.bytes_of(value), Some(element.class()), format!("{element}:{}", element.show(value)))
    };
    let (mut bytes, mut ty, shown) = match spec {
        Spec::Scalar(element, value) => number(*element, *value),
        Spec::Number(text) => {
            if kernel.is_openmp_region() {
                return Err(format!(
                    "write a region's scalar with the type that the source gives it, such as i32:{text} or f32:{text}"
                ));
            }
            let (element, value) = typed_by(param, text)?;
            number(element, value)
        }
        Spec::Null => (vec![0; 8], Some(ParamType::Pointer), "null".into()),
        Spec::Bytes(bytes) => (bytes.clone(), None, text::count(bytes.len(), "byte")),
        Spec::Buffer { .. } | Spec::Npy { .. } => (vec![0; 8], Some(ParamType::Pointer), "a buffer".into()),
    };
    if kernel.is_openmp_region()
        && bytes.len() <= 8
        && ty != Some(ParamType::Pointer)
        && param.is_none_or(|param| param.ty.is_none())
    {
        bytes.resize(8, 0);
        ty = Some(ParamType::Integer);
    }
    let is_buffer = matches!(spec, Spec::Buffer { .. } | Spec::Npy { .. });
    // The library lets an integer parameter take an address, but typed here it is far more likely a slip.
    let is_slip =
        |param: &Param| is_buffer && matches!(param.ty, Some(ParamType::Signed | ParamType::Aggregate));
    if let Some(param) = param.filter(|param| mismatch(param, ty, bytes.len()) || is_slip(param)) {
        return Err(format!(
            "the parameter is {param}, and the argument is {shown} ({})",
            text::count(bytes.len(), "byte")
        ));
    }
    Ok((!is_buffer).then_some(Bound::Value { bytes, ty, shown }))
}

/// A bare number would pass silently as a denormal or as an address, unless the image tells the type.
fn typed_by(param: Option<&Param>, text: &str) -> Result<(Element, Value), String> {
    match (param.and_then(|param| param.ty), param.and_then(Element::of_param)) {
        (Some(ParamType::Integer), Some(signed)) => {
            let unsigned = Element::Unsigned(signed.size());
            signed
                .parse(text)
                .map(|value| (signed, value))
                .or_else(|error| unsigned.parse(text).map(|value| (unsigned, value)).or(Err(error)))
        }
        (_, Some(element)) => Ok((element, element.parse(text)?)),
        (Some(ParamType::Pointer), _) => {
            Err("the parameter is a pointer, which takes a buffer such as 64xf32, or null".into())
        }
        (Some(_), _) => Err("the parameter is not a plain number, so it takes bytes:HEX".into()),
        (None, _) => {
            let bits = param
                .map(|param| u64::from(param.size) * 8)
                .filter(|bits| matches!(bits, 16 | 64))
                .unwrap_or(32);
            Err(format!(
                "the image does not tell this parameter's type; write i{bits}:{text} or f{bits}:{text}"
            ))
        }
    }
}

fn buffer(spec: &Spec, seed: u64) -> Result<Bound, String> {
    let (direction, mut array) = match spec {
        Spec::Npy { direction, path } => (*direction, Array::load_npy(path)?),
        Spec::Buffer { direction, shape, element, init } => {
            (*direction, Array::new(shape, *element, init.as_ref(), seed)?)
        }
        _ => return Err("it is not a buffer".into()),
    };
    if direction == Direction::Out {
        array.bytes.fill(poison(array.element));
    }
    Ok(Bound::Buffer { direction, array })
}

/// The command with every argument that fits kept, and a placeholder of the right kind for each other.
fn corrected(args: &Args, kernel: &Kernel, params: &[Param], specs: &[Spec]) -> String {
    let word = |(index, param): (usize, &Param)| {
        let given = args.arguments.get(index).zip(specs.get(index));
        if let Some((word, _)) = given.filter(|(_, spec)| scalar(spec, Some(param), kernel).is_ok()) {
            return word.clone();
        }
        let number = match given.map(|(_, spec)| spec) {
            Some(Spec::Number(text)) => Some(text.clone()),
            Some(Spec::Scalar(element, value)) => Some(element.show(*value)),
            _ => None,
        };
        let is_fraction = number.as_ref().is_some_and(|text| Element::Signed(8).parse(text).is_err());
        let size = if kernel.is_openmp_region() { 4 } else { u64::from(param.size) };
        let guess = Element::named(&format!("{}{}", if is_fraction { 'f' } else { 'i' }, size * 8));
        let may_be_pointer = param.size == 8
            && matches!(param.ty, None | Some(ParamType::Integer))
            && number.is_none()
            && param.name.is_none();
        let body = match Element::of_param(param).or(guess.filter(|_| param.ty.is_none())) {
            _ if param.ty == Some(ParamType::Pointer) || may_be_pointer => "1024xf32".into(),
            Some(element) => format!(
                "{element}:{}",
                number.filter(|text| element.parse(text).is_ok()).as_deref().unwrap_or("0")
            ),
            None => format!("bytes:{}", "00".repeat(param.size.min(1 << 15) as usize)),
        };
        let is_free = |name: &&str| args.arguments.iter().all(|word| spec::split_name(word).0 != Some(name));
        let name =
            given.and_then(|(word, _)| spec::split_name(word).0).or(param.name.as_deref().filter(is_free));
        name.filter(|name| spec::split_name(&format!("{name}=")).0.is_some())
            .map_or(body.clone(), |name| format!("{name}={body}"))
    };
    Args { arguments: params.iter().enumerate().map(word).collect(), ..args.clone() }.command_line()
}

/// Finds the buffer that `--expect` or `--save` means by `NAME=...`, and returns its index and the rest.
pub fn find_buffer<'a>(
    arguments: &'a [Argument],
    flag: &str,
    text: &'a str,
) -> Outcome<(usize, &'a Array, &'a str)> {
    let refuse = |cause: String| Failure::usage(format!("{flag} {}: {cause}", printable(text)));
    let (Some(name), rest) = spec::split_name(text) else {
        return Err(refuse("write the buffer's name or place, then `=`, as in y=5 or 3=5".into()));
    };
    let index = name
        .parse()
        .ok()
        .or_else(|| arguments.iter().position(|argument| argument.name.as_deref() == Some(name)));
    match index.and_then(|index| Some((index, &arguments.get(index)?.bound))) {
        Some((_, Bound::Buffer { direction: Direction::In, .. })) => {
            Err(refuse("an in: buffer is not copied back".into()))
        }
        Some((index, Bound::Buffer { array, .. })) => Ok((index, array, rest)),
        Some(_) => Err(refuse("that argument is not a buffer".into())),
        None => {
            let buffers = arguments
                .iter()
                .enumerate()
                .filter(|(_, argument)| matches!(argument.bound, Bound::Buffer { .. }));
            let names = text::list(buffers.map(|(index, argument)| argument.label(index)));
            Err(refuse(format!("there is no argument `{name}`; the buffers are: {names}")))
        }
    }
}

/// Reads one `--expect`.
pub fn expectation(arguments: &[Argument], text: &str, seed: u64) -> Outcome<(usize, Array)> {
    let (index, Array { element, shape, .. }, rest) = find_buffer(arguments, "--expect", text)?;
    let expected = spec::init(rest, *element).and_then(|init| match init {
        Init::File(path) => Array::from_file(&path, shape, *element),
        init => Array::new(shape, *element, Some(&init), seed.wrapping_add(index as u64)),
    });
    expected
        .map(|array| (index, array))
        .map_err(|cause| Failure::usage(format!("--expect {}: {cause}", printable(text))))
}

impl Argument {
    pub fn label(&self, index: usize) -> String {
        self.name.as_ref().map_or_else(|| index.to_string(), |name| printable(name).into_owned())
    }
}
