//! Shared libraries loaded from memory, and calls into them.

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::Arc;

use goblin::elf::{Elf, header};
use libffi::middle::{Arg, Cif, CodePtr, Type};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use parking_lot::Mutex;

use crate::image::{self, Param, ParamType};
use crate::plugins::{Address, Error, ErrorKind, PackedArgs, RawKernel, RawModule, Result, system};
use crate::text::{self, printable};

pub(super) struct Module {
    library: ManuallyDrop<Library>,
    /// The loader knows the library by this descriptor's path, so the number must not be reused meanwhile.
    memory: ManuallyDrop<File>,
}

fn path_of(memory: &File) -> String {
    format!("/proc/self/fd/{}", memory.as_raw_fd())
}

impl Module {
    /// # Safety
    /// The image's constructors run in this process.
    pub unsafe fn load(image: &[u8]) -> Result<Self> {
        let rejected = |reason: String| Error::new(ErrorKind::InvalidImage, printable(&reason));
        let elf = Elf::parse(image)
            .map_err(|error| rejected(format!("the image is not a shared library: {error}")))?;
        if elf.header.e_type != header::ET_DYN || !elf.is_lib {
            return Err(rejected("the image is not a shared library; build it with -shared -fPIC".into()));
        }
        let memory =
            in_memory(image).map_err(|error| Error::new(ErrorKind::Driver, format!("memfd: {error}")))?;
        let path = path_of(&memory);
        // SAFETY: the caller trusts the constructors.
        let library = unsafe { Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
            let cause = system::loader_message(&error);
            let needs =
                if elf.libraries.is_empty() { "no library".into() } else { text::list(&elf.libraries) };
            rejected(format!("{} (the image needs {needs})", cause.trim_start_matches(&format!("{path}: "))))
        })?;
        Ok(Self { library: ManuallyDrop::new(library), memory: ManuallyDrop::new(memory) })
    }

    fn symbol(&self, name: &CStr) -> Result<Address> {
        // SAFETY: only the symbol's address is taken.
        let symbol = unsafe { self.library.get::<*mut c_void>(name) };
        let missing = |_| Error::new(ErrorKind::NotFound, "the image does not export it");
        symbol.map(|symbol| symbol.into_raw() as Address).map_err(missing)
    }
}

fn in_memory(image: &[u8]) -> io::Result<File> {
    // SAFETY: the name is a C string, and the new descriptor has no other owner. glibc has a function for
    // this call only from 2.27 on.
    let mut memory = unsafe {
        match libc::syscall(libc::SYS_memfd_create, c"omptgt-image".as_ptr(), libc::MFD_CLOEXEC) {
            -1 => return Err(io::Error::last_os_error()),
            descriptor => File::from_raw_fd(descriptor as RawFd),
        }
    };
    memory.write_all(image)?;
    Ok(memory)
}

impl RawModule for Module {
    fn kernel(&self, name: &CStr, _described: &mut image::Kernel) -> Result<Box<dyn RawKernel>> {
        Ok(Box::new(Kernel { function: self.symbol(name)?, interface: Mutex::default() }))
    }

    fn global(&self, name: &CStr, size: usize) -> Result<(Address, usize)> {
        Ok((self.symbol(name)?, size))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: neither field is used again.
        let memory = unsafe {
            ManuallyDrop::drop(&mut self.library);
            ManuallyDrop::take(&mut self.memory)
        };
        close_when_unloaded(memory);
    }
}

/// A library can refuse to be unloaded, and one that is closed from within a `dlclose` goes only afterwards.
/// The next image with its path would get its code, so its descriptor waits for a later call.
fn close_when_unloaded(memory: File) {
    static LINGERING: Mutex<Vec<File>> = Mutex::new(Vec::new());
    let mut files = std::mem::take(&mut *LINGERING.lock());
    files.push(memory);
    files.retain(|memory| {
        // SAFETY: `RTLD_NOLOAD` runs no code.
        unsafe { Library::open(Some(path_of(memory)), RTLD_NOW | libc::RTLD_NOLOAD) }.is_ok()
    });
    LINGERING.lock().extend(files);
}

pub(super) struct Kernel {
    function: Address,
    /// That of the last launch. Without debug data, only a launch tells the types.
    interface: Mutex<Option<Arc<Interface>>>,
}

impl RawKernel for Kernel {}

struct Interface {
    params: Vec<Param>,
    cif: Cif,
}

// SAFETY: libffi only reads a call interface once it is prepared.
unsafe impl Send for Interface {}
// SAFETY: as for `Send`.
unsafe impl Sync for Interface {}

/// A kernel with its arguments, ready for a stream's thread.
pub(super) struct Call {
    function: Address,
    interface: Arc<Interface>,
    values: Vec<u64>,
}

impl Kernel {
    pub fn bind(&self, args: &PackedArgs) -> Result<Call> {
        let mut cached = self.interface.lock();
        let interface = match cached.as_ref().filter(|interface| interface.params == args.params) {
            Some(interface) => interface.clone(),
            None => {
                let types = args.params.iter().map(ffi_type).collect::<Result<Vec<_>>>()?;
                let interface = Interface { params: args.params.clone(), cif: Cif::new(types, Type::void()) };
                cached.insert(Arc::new(interface)).clone()
            }
        };
        let value = |param: &Param| {
            let mut word = [0; 8];
            word[..param.size as usize]
                .copy_from_slice(&args.bytes[param.offset as usize..param.end() as usize]);
            u64::from_ne_bytes(word)
        };
        Ok(Call { function: self.function, interface, values: args.params.iter().map(value).collect() })
    }
}

fn ffi_type(param: &Param) -> Result<Type> {
    Ok(match (param.ty, param.size) {
        (Some(ParamType::Float), 4) => Type::f32(),
        (Some(ParamType::Float), 8) => Type::f64(),
        (Some(ParamType::Signed), 1) => Type::i8(),
        (Some(ParamType::Signed), 2) => Type::i16(),
        (Some(ParamType::Signed), 4) => Type::i32(),
        (Some(ParamType::Float | ParamType::Aggregate) | None, _) | (_, 0 | 3 | 5..=7 | 9..) => {
            let reason =
                "a host kernel takes integers, f32, f64 and pointers; pass a pointer to anything else";
            return Err(Error::invalid(reason));
        }
        (_, 1) => Type::u8(),
        (_, 2) => Type::u16(),
        (_, 4) => Type::u32(),
        (_, 8) => Type::u64(),
    })
}

impl Call {
    /// # Safety
    /// The function is still loaded, and takes these arguments.
    pub unsafe fn run(&self) {
        let args: Vec<_> = self.values.iter().map(Arg::new).collect();
        // SAFETY: by the caller's promise. Each value starts with the bytes of its type.
        unsafe { self.interface.cif.call::<()>(CodePtr(self.function as *mut c_void), &args) }
    }
}
