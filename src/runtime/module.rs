//! Loaded images and their kernels.

use std::ffi::CString;
use std::fmt;
use std::sync::Arc;

use super::{Buffer, Device, Error, ErrorKind, Result};
use crate::image::{self, Code, Image, Target};
use crate::plugins::{RawKernel, RawModule};
use crate::text::{self, printable};

/// An image loaded on a device. It is unloaded when it, its kernels and its variables are all gone.
#[derive(Clone)]
pub struct Module(Arc<Loaded>);

struct Loaded {
    raw: Box<dyn RawModule>,
    device: Device,
    target: Target,
    code: Code,
}

impl Module {
    /// # Safety
    /// As for [`Device::load`].
    pub(super) unsafe fn load(device: Device, image: &Image) -> Result<Self> {
        let bytes = image.bytes()?;
        // Reading it first keeps an image that is cut short away from the driver.
        let code = image.code_in(&bytes)?;
        // SAFETY: the caller trusts the image.
        let load = || unsafe { device.0.raw.load(image.kind(), &bytes) };
        let raw = device.0.memory.making_room(load).map_err(|error| {
            let unlinked = if image.is_relocatable() { ", which has not been linked," } else { "" };
            error.context(format_args!(
                "cannot load the {} image{unlinked} on {}",
                image.target(),
                device.info().id
            ))
        })?;
        Ok(Self(Arc::new(Loaded { raw, device, target: image.target().clone(), code })))
    }

    /// The target of the image that was loaded.
    pub fn target(&self) -> &Target {
        &self.0.target
    }

    /// What that image holds.
    pub fn code(&self) -> &Code {
        &self.0.code
    }

    /// Finds a kernel by its symbol.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let (mut info, symbol) = find("kernel", name, &self.0.code.kernels, |kernel| &kernel.name)?;
        // A driver may load a kernel's code only now.
        let raw = self.0.device.0.memory.making_room(|| self.0.raw.kernel(&symbol, &mut info));
        let raw = raw.map_err(|error| error.context(printable(name)))?;
        Ok(Kernel(Arc::new(Entry { raw, info, module: self.clone() })))
    }

    /// Finds a variable by its symbol.
    pub fn global(&self, name: &str) -> Result<Buffer> {
        let (global, symbol) = find("variable", name, &self.0.code.globals, |global| &global.name)?;
        let found = self.0.device.0.memory.making_room(|| self.0.raw.global(&symbol, global.size as usize));
        let (address, len) = found.map_err(|error| error.context(printable(name)))?;
        Ok(Buffer::new(self.0.device.clone(), address, len, self.0.clone()))
    }
}

fn find<T: Clone>(noun: &str, name: &str, items: &[T], name_of: fn(&T) -> &String) -> Result<(T, CString)> {
    items.iter().find(|item| name_of(item) == name).cloned().zip(CString::new(name).ok()).ok_or_else(|| {
        let nearest = text::nearest(name, items.iter().map(|item| name_of(item).as_str()));
        let hint =
            if nearest.is_empty() { String::new() } else { format!("; it has {}", text::list(nearest)) };
        Error::new(ErrorKind::NotFound, printable(&format!("the image has no {noun} `{name}`{hint}")))
    })
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({} on {})", self.0.target, self.0.device.info().id)
    }
}

/// A kernel that can be launched.
#[derive(Clone)]
pub struct Kernel(pub(super) Arc<Entry>);

pub(super) struct Entry {
    pub raw: Box<dyn RawKernel>,
    info: image::Kernel,
    module: Module,
}

impl Kernel {
    /// What its image says, completed by the driver: a kernel from PTX has a register count here.
    pub fn info(&self) -> &image::Kernel {
        &self.0.info
    }

    pub(super) fn device(&self) -> &Device {
        &self.0.module.0.device
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.0.info.name).finish()
    }
}
