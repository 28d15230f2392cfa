//! `printf` on AMD. A call becomes a record in a ring of host memory, which the host formats after the kernel.
//!
//! The ring starts with two words: how many words the host has consumed, and whether a record was dropped. A record
//! has a word with its length and flags, and then items. Each is a tag and its value, and the arguments of a
//! conversion come before the piece of the format that ends in it. The host zeroes what it has read.

use core::ffi::c_char;
use core::ptr::with_exposed_provenance;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch;
use crate::settings::Settings;

const INTEGER: u8 = b'i';
const FLOAT: u8 = b'd';
const STRING: u8 = b's';
const PIECE: u8 = b'f';
const IS_COMPLETE: u64 = 1;
const LENGTH_SHIFT: u32 = 8;

/// The words of all records so far. It is here and not in the ring, as not every bus carries atomics.
static RESERVED: AtomicU64 = AtomicU64::new(0);

/// Where a record goes, as its flag.
#[derive(Clone, Copy)]
pub enum Stream {
    /// `stdout`
    Output = 0,
    /// `stderr`
    Errors = 2,
}

/// Reads a format and its arguments, each of which is aligned to 4 bytes.
struct Reader {
    format: *const u8,
    arguments: *const u8,
}

impl Reader {
    /// The next byte of the format, if it is wanted. The end never is.
    fn take(&mut self, is_wanted: impl Fn(u8) -> bool) -> Option<u8> {
        // SAFETY: the format is a C string, and this never steps past its end.
        let byte = Some(unsafe { self.format.read() }).filter(|&byte| byte != 0 && is_wanted(byte))?;
        self.format = self.format.wrapping_add(1);
        Some(byte)
    }

    fn argument<T>(&mut self) -> T {
        // SAFETY: the caller of `to_ring` has passed what the format names.
        let value = unsafe { self.arguments.cast::<T>().read_unaligned() };
        self.arguments = self.arguments.wrapping_add(size_of::<T>());
        value
    }

    /// A width or precision.
    fn amount(&mut self, put: &mut impl FnMut(u8)) -> i32 {
        if self.take(|byte| byte == b'*').is_some() {
            let amount = self.argument::<i32>();
            put_number(INTEGER, amount as u64, put);
            return amount;
        }
        let mut amount = 0i32;
        while let Some(digit) = self.take(|byte| byte.is_ascii_digit()) {
            amount = amount.saturating_mul(10).saturating_add((digit - b'0').into());
        }
        amount
    }

    /// Puts the arguments of the conversion after a `%`. It is false for one that the host must not be given.
    fn conversion(&mut self, put: &mut impl FnMut(u8)) -> bool {
        while self.take(|byte| matches!(byte, b'-' | b'+' | b' ' | b'#' | b'0')).is_some() {}
        self.amount(put);
        let precision = self.take(|byte| byte == b'.').map_or(-1, |_| self.amount(put));
        let mut is_long = false;
        while let Some(size) = self.take(|byte| matches!(byte, b'h' | b'l' | b'j' | b'z' | b't')) {
            is_long = size != b'h';
        }
        match (self.take(|_| true), is_long) {
            (Some(b'%'), _) => {}
            (Some(b'd' | b'i' | b'o' | b'u' | b'x' | b'X'), true) | (Some(b'p'), _) => {
                put_number(INTEGER, self.argument(), put);
            }
            (Some(b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'c'), false) => {
                put_number(INTEGER, self.argument::<u32>().into(), put);
            }
            (Some(b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G'), _) => {
                put_number(FLOAT, self.argument(), put)
            }
            (Some(b's'), false) => match self.argument::<*const u8>() {
                text if text.is_null() => put_number(INTEGER, 0, put),
                text => put_text(STRING, text, precision as usize, put),
            },
            _ => return false,
        }
        true
    }

    fn items(mut self, put: &mut impl FnMut(u8)) {
        loop {
            let start = self.format;
            while self.take(|byte| byte != b'%').is_some() {}
            if self.take(|_| true).is_some() && !self.conversion(put) {
                // The sizes of further arguments are not known, so the rest is printed as it stands.
                put_text(PIECE, c"".as_ptr().cast(), 0, put);
                put_text(STRING, start, usize::MAX, put);
                return put_text(PIECE, c"%s".as_ptr().cast(), usize::MAX, put);
            }
            if self.format == start {
                return;
            }
            put_text(PIECE, start, self.format.addr() - start.addr(), put);
        }
    }
}

fn put_number(tag: u8, value: u64, put: &mut impl FnMut(u8)) {
    put(tag);
    (0..8).for_each(|byte| put((value >> (8 * byte)) as u8));
}

fn put_text(tag: u8, text: *const u8, most: usize, put: &mut impl FnMut(u8)) {
    put(tag);
    // SAFETY: the text ends in 0 or has `most` bytes.
    (0..most).map(|at| unsafe { text.add(at).read() }).take_while(|&byte| byte != 0).for_each(&mut *put);
    put(0);
}

/// Gives 0, or -1 if there is no ring or no room in it.
///
/// # Safety
/// The arguments are those that the format names, and the settings describe a ring or have none.
#[inline(never)]
pub unsafe fn to_ring(
    settings: &Settings,
    stream: Stream,
    format: *const c_char,
    arguments: *const u8,
) -> i32 {
    if settings.ring == 0 {
        return -1;
    }
    // SAFETY: by the caller's promise, for every index below the ring's words and two.
    let word =
        |index: u64| unsafe { &*with_exposed_provenance::<AtomicU64>((settings.ring + 8 * index) as usize) };
    let in_ring = |position: u64| word(2 + (position & (settings.ring_words - 1)));
    let reader = || Reader { format: format.cast(), arguments };

    let mut bytes = 0u64;
    reader().items(&mut |_| bytes += 1);
    let words = 1 + bytes.div_ceil(8);
    let consumed = word(0).load(Relaxed);
    arch::fence_system();
    let reserve = |start| Some(start + words).filter(|end| end - consumed <= settings.ring_words);
    let Ok(start) = RESERVED.fetch_update(Relaxed, Relaxed, reserve) else {
        word(1).store(1, Relaxed);
        arch::fence_system();
        return -1;
    };
    // The length comes first, so that the host can step over a record which a trap has cut short.
    let header = words << LENGTH_SHIFT | stream as u64;
    in_ring(start).store(header, Relaxed);
    let (mut written, mut pending) = (0, 0);
    reader().items(&mut |byte| {
        // Another thread may have made a string longer meanwhile.
        if written < bytes {
            pending |= u64::from(byte) << (8 * (written % 8));
            written += 1;
            if written.is_multiple_of(8) || written == bytes {
                in_ring(start + written.div_ceil(8)).store(core::mem::take(&mut pending), Relaxed);
            }
        }
    });
    arch::fence_system();
    in_ring(start).store(header | IS_COMPLETE, Relaxed);
    arch::fence_system();
    0
}

#[cfg(feature = "amdgpu")]
#[unsafe(no_mangle)]
unsafe extern "C" fn vprintf(format: *const c_char, arguments: *const u8) -> i32 {
    // SAFETY: that is what C asks of the caller.
    unsafe { to_ring(arch::settings(), Stream::Output, format, arguments) }
}
