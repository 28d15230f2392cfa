//! Images for a CPU: shared libraries whose exported functions are the kernels.

use object::elf::{SHT_DYNSYM, STT_FUNC, STT_OBJECT};

use crate::image::descriptor::Identity;
use crate::image::elf::{Elf, Header};
use crate::image::record::text;
use crate::image::{Code, Global, Kernel, Kind, Target};

pub(in crate::image) fn identify(head: &[u8]) -> Option<Identity> {
    let header = Header::of(head).filter(|header| !header.is_gpu())?;
    let cpu = match header.machine() {
        3 => "i686".into(),
        21 if header.is_little_endian() => "powerpc64le".into(),
        21 => "powerpc64".into(),
        22 => "s390x".into(),
        62 => "x86_64".into(),
        183 => "aarch64".into(),
        243 => "riscv64".into(),
        258 => "loongarch64".into(),
        machine => format!("elf-machine-{machine}"),
    };
    Some(Identity { relocatable: header.is_relocatable(), ..Identity::new(Kind::Host, Target::Host(cpu)) })
}

pub(super) fn read(elf: &Elf) -> Code {
    let mut code = Code { producer: elf.comment(), ..Code::default() };
    let symbols = if elf.header.is_relocatable() { elf.symbols() } else { elf.symbols_of(SHT_DYNSYM) };
    for symbol in symbols.iter().filter(|symbol| symbol.section.is_some()) {
        if symbol.kind == STT_FUNC && !matches!(symbol.name, b"_init" | b"_fini") {
            code.kernels.push(Kernel { code_size: Some(symbol.size), ..Kernel::named(text(symbol.name)) });
        } else if symbol.kind == STT_OBJECT {
            code.globals.push(Global { name: text(symbol.name), size: symbol.size });
        }
    }
    code
}
