//! The objects of the `interop` directive, which hand out a vendor's own handles.

use std::ffi::CStr;

use super::abi::Ident;
use super::libomp;
pub use super::libomp::Dependence;
use super::process::PROCESS;
use crate::compat::Vendor;
use crate::runtime::{Result, Stream};

/// The value of a property.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub enum Value {
    Int(isize),
    Pointer(usize),
    Text(&'static CStr),
}

/// The name and C type of the properties from -1 downwards.
const PROPERTIES: [(&CStr, &CStr); 9] = [
    (c"fr_id", c"omp_interop_fr_t"),
    (c"fr_name", c"const char *"),
    (c"vendor", c"int"),
    (c"vendor_name", c"const char *"),
    (c"device_num", c"int"),
    (c"platform", c"void *"),
    (c"device", c"CUdevice"),
    (c"device_context", c"CUcontext"),
    (c"targetsync", c"CUstream"),
];

/// An `omp_interop_t`. It always has a stream, as clang passes only one of the types that `init` lists.
pub struct Interop {
    values: [Option<Value>; PROPERTIES.len()],
    stream: Stream,
}

/// A property of an object.
#[allow(missing_docs)]
pub struct Property {
    pub name: &'static CStr,
    pub c_type: &'static CStr,
    pub value: Option<Value>,
}

impl Interop {
    /// `None` for the host.
    pub fn new(device: i32) -> Result<Option<Self>> {
        let Some(device) = PROCESS.for_construct(device.into())? else { return Ok(None) };
        let runtime = &device.open()?.runtime;
        let mut stream = runtime.stream()?;
        // The numbers are those of OpenMP's Additional Definitions.
        let (foreign, (vendor, vendor_name)) = match Vendor::of(&device.info.target) {
            Vendor::Nvidia => (Some((2, c"cuda_driver")), (11, c"nvidia")),
            Vendor::Amd => (None, (1, c"amd")),
            _ => (None, (0, c"unknown")),
        };
        let [handle, context] = runtime.raw().native();
        let values = [
            foreign.map(|(id, _)| Value::Int(id)),
            foreign.map(|(_, name)| Value::Text(name)),
            Some(Value::Int(vendor)),
            Some(Value::Text(vendor_name)),
            Some(Value::Int(device.number as isize)),
            None,
            handle.map(Value::Pointer),
            context.map(Value::Pointer),
            stream.native().map(Value::Pointer),
        ];
        Ok(Some(Self { values, stream }))
    }

    /// Waits for what the program has queued on the stream.
    pub fn sync(&mut self) -> Result<()> {
        self.stream.native();
        self.stream.sync()
    }

    /// `None` if there is no property of that number.
    pub fn property(&self, id: i32) -> Option<Property> {
        let index = usize::try_from(!id).ok()?;
        PROPERTIES.get(index).map(|&(name, c_type)| Property { name, c_type, value: self.values[index] })
    }
}

/// Waits for the tasks that the directive's `depend` clauses name.
///
/// # Safety
/// The arguments are those that clang passed.
pub unsafe fn wait_for(place: *const Ident, thread: i32, count: i32, list: *const Dependence) {
    // SAFETY: by the caller's promise.
    unsafe { libomp::wait_for(place, thread, count, list) }
}
