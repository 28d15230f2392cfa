//! NVIDIA machine code: an ELF file whose `.nv.info` sections describe the kernels.

use std::collections::BTreeMap;

use object::ReadRef;
use object::elf::{STT_FUNC, STT_OBJECT};

use crate::image::descriptor::Identity;
use crate::image::elf::{Elf, Header, Section, Symbol};
use crate::image::problem::{Problem, Result};
use crate::image::record::{Record, c_string, text};
use crate::image::{Code, Global, Kernel, Kind, Param, Sm, Target, Variant, Version};

/// The layout of CUDA 13, and of CUDA 12.8 and 12.9 from `sm_100` on.
const NEW_ABI: u32 = 8;
/// The bit of `st_other` that sets a kernel apart from a device function.
const IS_KERNEL: u8 = 0x10;
/// The type that variables have in relocatable cubins.
const STT_CUDA_OBJECT: u8 = 13;
/// What linked cubins add to a kernel's shared memory from `sm_90` on.
const RESERVED_SHARED: u64 = 1024;
/// The first toolkit known to mark spills.
const MARKS_SPILLS: u32 = 126;

mod attribute {
    pub const MAX_THREADS: u8 = 0x05;
    pub const REQUIRED_THREADS: u8 = 0x10;
    pub const FRAME_SIZE: u8 = 0x11;
    pub const STACK_SIZE: u8 = 0x12;
    pub const PARAM: u8 = 0x17;
    pub const REGISTERS: u8 = 0x2f;
    pub const TOOLKIT: u8 = 0x37;
    pub const CLUSTER: u8 = 0x3d;
    pub const LARGE_PARAM: u8 = 0x45;
    pub const ANNOTATIONS: u8 = 0x55;
    /// In `.nv.compat`: 1 for an `a` target.
    pub const EXACT_CHIP: u8 = 0x09;
}

pub(super) fn identify_header(header: Header) -> Identity {
    let abi = u32::from(header.abi_version());
    let flags = header.flags();
    let (number, is_exact) = if abi >= NEW_ABI {
        (flags >> 8 & 0xff, flags & 0x8 != 0)
    } else {
        (flags & 0xff, flags & 0x800 != 0)
    };
    // Older chips used the same bit for something else.
    let sm = Sm::new(number, if is_exact && number >= 90 { Variant::Exact } else { Variant::Plain });
    let mut identity = Identity::new(Kind::Cubin, Target::Sm(sm));
    identity.format = Some(Version::new(abi, 0));
    identity.relocatable = header.is_relocatable();
    identity.toolkit = toolkit_by_header(&identity, Some(header));
    identity
}

/// The toolkit's major version, where that shows without the notes.
pub(in crate::image) fn toolkit_by_header(identity: &Identity, header: Option<Header>) -> Option<u32> {
    if identity.format?.major >= NEW_ABI {
        return (identity.target.sm()?.number < 100).then_some(13);
    }
    Some(header?.version() / 10).filter(|major| (4..=12).contains(major))
}

/// As [`identify_header`], with the suffix and toolkit that only other sections of newer cubins give.
pub(super) fn identify<'a>(elf: &Elf<'a, impl ReadRef<'a>>) -> Result<Identity> {
    let mut identity = identify_header(elf.header);
    let (Target::Sm(sm), true) = (&mut identity.target, u32::from(elf.header.abi_version()) >= NEW_ABI)
    else {
        return Ok(identity);
    };
    if let Some(compat) = elf.section(".nv.compat") {
        for record in attributes(elf, compat) {
            if matches!(record?, (attribute::EXACT_CHIP, [1, ..])) {
                sm.variant = Variant::Exact;
            }
        }
    }
    for tool in tools(elf)? {
        let mut words = tool.options.split_whitespace().skip_while(|&word| word != "-arch");
        let asked = words.nth(1).and_then(|name| name.parse::<Target>().ok()?.sm());
        sm.variant =
            sm.variant.max(asked.filter(|asked| asked.number == sm.number).map_or(sm.variant, |a| a.variant));
        let release =
            tool.version.split("release ").nth(1).and_then(|rest| rest.split('.').next()?.parse().ok());
        identity.toolkit = identity.toolkit.max(release);
    }
    Ok(identity)
}

/// A program that worked on the cubin, from `.note.nv.tkinfo`.
struct Tool {
    name: String,
    version: String,
    options: String,
}

fn tools<'a>(elf: &Elf<'a, impl ReadRef<'a>>) -> Result<Vec<Tool>> {
    const TOOL_NOTE: u32 = 2000;
    let tool = |data: &[u8]| {
        let (offsets, strings) = data.split_first_chunk::<24>()?;
        let offsets = Record(*offsets);
        let string = |offset: u32| text(c_string(strings, offset.into()).trim_ascii());
        let (name, version, options) = (offsets.u32::<8>(), offsets.u32::<12>(), offsets.u32::<20>());
        Some(Tool { name: string(name), version: string(version), options: string(options) })
    };
    Ok(elf.notes()?.iter().filter(|note| note.kind == TOOL_NOTE).filter_map(|note| tool(note.data)).collect())
}

/// The records of a `.nv.info` or `.nv.compat` section, as attribute and data.
fn attributes<'a, R: ReadRef<'a>>(
    elf: &Elf<'a, R>,
    section: &Section,
) -> impl Iterator<Item = Result<(u8, &'a [u8])>> + use<'a, R> {
    const HAS_DATA: u8 = 4;
    let mut rest = elf.data(section);
    let end = section.offset.saturating_add(section.size);
    std::iter::from_fn(move || {
        let ([format, attribute, value @ ..], after) = rest.split_first_chunk::<4>()?;
        rest = after;
        if *format != HAS_DATA {
            return Some(Ok((*attribute, &value[..])));
        }
        let (size, found) = (u16::from_le_bytes(*value), after.len() as u64);
        let data = rest.split_off(..size.into()).map(|data| (*attribute, data));
        Some(data.ok_or_else(|| Problem::cut_short(end - found, "a kernel attribute", size.into(), found)))
    })
}

pub(super) fn read(elf: &Elf, symbols: &[Symbol]) -> Result<Code> {
    let mut code = Code::default();
    let identity = identify_header(elf.header);
    code.note("ELF ABI", elf.header.abi_version());
    code.note("ELF flags", format_args!("{:#x}", elf.header.flags()));
    for tool in tools(elf)? {
        code.note(&format!("{} options", tool.name), tool.options);
        code.producer = Some(format!("{}: {}", tool.name, tool.version));
    }
    if u32::from(elf.header.abi_version()) < NEW_ABI {
        let toolkit = elf.header.version();
        code.producer = identity.toolkit.map(|_| format!("CUDA {}.{}", toolkit / 10, toolkit % 10));
        code.note("compiled from", format_args!("compute_{}", elf.header.flags() >> 16 & 0xff));
    }

    let mut by_symbol = BTreeMap::new();
    if let Some(info) = elf.section(".nv.info") {
        for record in attributes(elf, info) {
            let (attribute, data) = record?;
            by_symbol
                .extend(Record::<8>::at(data, 0).map(|r| ((attribute, r.u32::<0>() as usize), r.u32::<4>())));
        }
    }
    let with_prefix = |prefix: &[u8]| -> BTreeMap<_, _> {
        elf.sections
            .iter()
            .filter_map(|section| Some((section.name.strip_prefix(prefix)?, section)))
            .collect()
    };
    let (infos, shared) = (with_prefix(b".nv.info."), with_prefix(b".nv.shared."));
    let reserves_shared = !identity.relocatable && identity.target.sm().is_some_and(|sm| sm.number >= 90);

    for (index, symbol) in symbols.iter().enumerate() {
        let Some(section) = symbol.section.and_then(|section| elf.sections.get(section)) else { continue };
        if symbol.kind == STT_FUNC && symbol.other & IS_KERNEL != 0 {
            let figure = |attribute| by_symbol.get(&(attribute, index)).copied();
            let mut kernel = Kernel::named(text(symbol.name));
            kernel.code_size = Some(section.size);
            // Old toolkits keep the count only in the top byte of the code section's `sh_info`.
            kernel.registers =
                figure(attribute::REGISTERS).or(Some(section.info as u32 >> 24).filter(|&n| n > 0));
            kernel.dynamic_stack = figure(attribute::STACK_SIZE) == Some(u32::MAX);
            let stack = figure(attribute::STACK_SIZE).filter(|_| !kernel.dynamic_stack);
            kernel.stack_size = stack.or(figure(attribute::FRAME_SIZE)).map(u64::from);
            let shared = shared.get(symbol.name).map_or(0, |section| section.size);
            let reserved = if reserves_shared && shared >= RESERVED_SHARED { RESERVED_SHARED } else { 0 };
            (kernel.shared_size, kernel.shared_reserved) = (Some(shared - reserved), Some(reserved));
            if let Some(info) = infos.get(symbol.name) {
                read_kernel_info(elf, info, &mut kernel)?;
            }
            code.kernels.push(kernel);
        } else if (symbol.kind == STT_OBJECT || symbol.kind.0 == STT_CUDA_OBJECT) && holds_variables(section)
        {
            code.globals.push(Global { name: text(symbol.name), size: symbol.size });
        }
    }
    Ok(code)
}

fn holds_variables(section: &Section) -> bool {
    matches!(section.name, b".nv.global" | b".nv.global.init" | b".nv.constant3")
}

fn read_kernel_info(elf: &Elf, section: &Section, kernel: &mut Kernel) -> Result<()> {
    const SPILL_OR_REFILL: u32 = 1;
    let mut params = Vec::new();
    let mut spills = (kernel.stack_size == Some(0)).then_some(0);
    for record in attributes(elf, section) {
        let (attribute, data) = record?;
        let triple = Record::<12>::at(data, 0);
        let shape = triple.map(|r| [r.u32::<0>(), r.u32::<4>(), r.u32::<8>()]);
        match attribute {
            attribute::PARAM | attribute::LARGE_PARAM => params.extend(triple.map(|r| {
                let size =
                    if attribute == attribute::PARAM { r.u32::<8>() >> 18 } else { r.u16::<8>().into() };
                (r.u16::<4>(), Param::at(r.u16::<6>().into(), size))
            })),
            attribute::MAX_THREADS => {
                kernel.max_threads = shape.map(|s| s.into_iter().fold(1, u32::saturating_mul))
            }
            attribute::REQUIRED_THREADS => kernel.required_block = shape,
            attribute::CLUSTER => kernel.cluster = shape,
            attribute::TOOLKIT if Record::<4>::at(data, 0).is_some_and(|r| r.u32::<0>() >= MARKS_SPILLS) => {
                spills.get_or_insert(0);
            }
            attribute::ANNOTATIONS => {
                let marks = Record::<8>::each(data).filter(|mark| mark.u32::<0>() == SPILL_OR_REFILL);
                *spills.get_or_insert(0) += marks.count() as u32;
            }
            _ => {}
        }
    }
    params.sort_by_key(|&(ordinal, _)| ordinal);
    kernel.params = Some(params.into_iter().map(|(_, param)| param).collect());
    kernel.spills = spills;
    Ok(())
}
