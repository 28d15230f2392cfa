//! The contents of a buffer on the host, and NumPy files.

use std::io::{self, Write};
use std::path::Path;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, WriterBuilder};

use super::element::{Element, Value};
use super::spec::Init;
use crate::input::read_whole;
use crate::text::{self, shown};

const NPY_MAGIC: &[u8] = b"\x93NUMPY";

/// Elements in row-major order, little-endian.
#[derive(Clone)]
pub struct Array {
    pub element: Element,
    pub shape: Vec<u64>,
    pub bytes: Vec<u8>,
}

/// `64x64xf32`.
pub fn describe(shape: &[u64], element: Element) -> String {
    shape.iter().map(|extent| format!("{extent}x")).collect::<String>() + &element.to_string()
}

fn byte_size(shape: &[u64], element: Element) -> Option<usize> {
    shape.iter().try_fold(element.size(), |size, &extent| size.checked_mul(extent.try_into().ok()?))
}

impl Array {
    pub fn len(&self) -> usize {
        self.bytes.len() / self.element.size()
    }

    /// With no `init`, every byte is 0.
    pub fn new(shape: &[u64], element: Element, init: Option<&Init>, seed: u64) -> Result<Self, String> {
        let too_large = || format!("there is not enough host memory for {}", describe(shape, element));
        let size = byte_size(shape, element).ok_or_else(too_large)?;
        let count = size / element.size();
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size).map_err(|_| too_large())?;
        let mut random = fastrand::Rng::with_seed(seed);
        match init {
            None => bytes.resize(size, 0),
            Some(Init::Values(values)) if values.len() == 1 => {
                bytes = element.bytes_of(values[0]).repeat(count)
            }
            Some(Init::Values(values)) if values.len() == count => {
                values.iter().for_each(|&value| element.encode(value, &mut bytes))
            }
            Some(Init::Values(values)) => {
                return Err(format!(
                    "{} values are given for {count} elements; give one, or all",
                    values.len()
                ));
            }
            Some(Init::Iota) => {
                (0..count).for_each(|index| element.encode(Value::Integer(index as i128), &mut bytes))
            }
            Some(Init::Random) if element.is_float() => {
                (0..count).for_each(|_| element.encode(Value::Float(random.f64()), &mut bytes))
            }
            Some(Init::Random) => bytes.extend(std::iter::repeat_with(|| random.u8(..)).take(size)),
            Some(Init::File(path)) => {
                let found = Self::from_file(path, shape, element)?;
                if found.element != element {
                    return Err(format!("{} holds {}, not {element}", shown(path), found.element));
                }
                bytes = found.bytes;
            }
        }
        Ok(Self { element, shape: shape.to_vec(), bytes })
    }

    /// Reads a NumPy file of this shape, whatever its type, or the raw bytes of such an array.
    pub fn from_file(path: &Path, shape: &[u64], element: Element) -> Result<Self, String> {
        let bytes = read(path)?;
        let wanted = describe(shape, element);
        if !bytes.starts_with(NPY_MAGIC) {
            return match byte_size(shape, element) {
                Some(size) if size == bytes.len() => Ok(Self { element, shape: shape.to_vec(), bytes }),
                size => Err(format!(
                    "{} has {} bytes, and {wanted} needs {}",
                    shown(path),
                    bytes.len(),
                    size.unwrap_or(usize::MAX)
                )),
            };
        }
        let array = Self::from_npy(path, &bytes)?;
        let is_flat = array.shape.len() <= 1 || shape.len() <= 1;
        if array.shape != shape && !(is_flat && byte_size(shape, array.element) == Some(array.bytes.len())) {
            return Err(format!(
                "{} holds {}, not {wanted}",
                shown(path),
                describe(&array.shape, array.element)
            ));
        }
        Ok(array)
    }

    pub fn load_npy(path: &Path) -> Result<Self, String> {
        let bytes = read(path)?;
        if !bytes.starts_with(NPY_MAGIC) {
            return Err(format!(
                "{0} is not a NumPy file; give raw bytes a shape and type, as in 64xf32:@{0}",
                shown(path)
            ));
        }
        Self::from_npy(path, &bytes)
    }

    pub fn from_npy(path: &Path, mut rest: &[u8]) -> Result<Self, String> {
        let failed = |cause: String| format!("{}: {}", shown(path), text::printable(&cause));
        let header = NpyHeader::from_reader(&mut rest)
            .map_err(|error| failed(format!("the NumPy header is invalid: {error}")))?;
        let unsupported = || failed(format!("its type {} is not a plain number", header.dtype().descr()));
        let DType::Plain(dtype) = header.dtype() else { return Err(unsupported()) };
        let letter = match dtype.type_char() {
            TypeChar::Int => 'i',
            TypeChar::Uint | TypeChar::Bool => 'u',
            TypeChar::Float => 'f',
            _ => return Err(unsupported()),
        };
        let element =
            Element::named(&format!("{letter}{}", dtype.size_field() * 8)).ok_or_else(unsupported)?;
        let shape = header.shape().to_vec();
        let size = byte_size(&shape, element)
            .filter(|&size| size > 0)
            .ok_or_else(|| failed("its shape is empty or too large".into()))?;
        let mut bytes = rest
            .get(..size)
            .ok_or_else(|| {
                failed(format!("it is cut short: expected {size} bytes of data, found {}", rest.len()))
            })?
            .to_vec();
        if dtype.endianness() == Endianness::Big {
            bytes.chunks_exact_mut(element.size()).for_each(<[u8]>::reverse);
        }
        if header.order() == Order::Fortran {
            let stored_at = |index: u64| {
                let axes = shape.iter().zip(header.strides()).rev();
                axes.fold((index, 0), |(rest, at), (extent, stride)| {
                    (rest / extent, at + rest % extent * stride)
                })
                .1 as usize
            };
            let indices = 0..(size / element.size()) as u64;
            bytes = indices
                .flat_map(|index| &bytes[stored_at(index) * element.size()..][..element.size()])
                .copied()
                .collect();
        }
        Ok(Self { element, shape, bytes })
    }

    /// NumPy has no `bf16`, so that is saved as `f32`, which holds each value exactly.
    pub fn write_npy(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.element == Element::Bf16 {
            let bytes = self.bytes.chunks_exact(2).flat_map(|half| [0, 0, half[0], half[1]]).collect();
            return Self { element: Element::F32, shape: self.shape.clone(), bytes }.write_npy(out);
        }
        let descriptor = format!("<{}{}", &self.element.to_string()[..1], self.element.size());
        let dtype = DType::Plain(descriptor.parse().map_err(io::Error::other)?);
        npyz::WriteOptions::new_header_only()
            .dtype(dtype)
            .shape(&self.shape)
            .writer(out)
            .write_header_only()?
            .write_all(&self.bytes)
    }

    /// The first few values and the last.
    pub fn preview(&self) -> String {
        const FIRST: usize = 8;
        let mut values = self.element.values(&self.bytes).map(|value| self.element.show(value));
        let first: Vec<_> = values.by_ref().take(FIRST).collect();
        let gap = if values.len() > 1 { " ..." } else { "" };
        first.join(" ") + gap + &values.next_back().map(|last| format!(" {last}")).unwrap_or_default()
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    read_whole(path).map_err(|error| format!("cannot read {}: {error}", shown(path)))
}
