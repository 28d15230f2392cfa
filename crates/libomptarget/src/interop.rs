//! The `interop` directive, and the routines that read its objects.

use std::ffi::{c_char, c_int};
use std::ptr;

use omptgt::omp::abi::Ident;
use omptgt::omp::interop::{self, Dependence, Interop, Value};
use omptgt::omp::report::or_abort;

/// `omp_interop_rc_t`.
#[derive(Clone, Copy)]
#[repr(i32)]
enum Code {
    NoValue = 1,
    Success = 0,
    Empty = -1,
    OutOfRange = -2,
    TypeInt = -3,
    TypePointer = -4,
    TypeText = -5,
}

/// The variable may be uninitialised. With `nowait` these still wait, which is allowed.
#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_interop_init(
    place: *const Ident,
    thread: i32,
    variable: *mut Option<Box<Interop>>,
    _kind: i32,
    device: i32,
    count: i32,
    list: *const Dependence,
    _nowait: i32,
) {
    // SAFETY: by the crate's contract.
    unsafe {
        interop::wait_for(place, thread, count, list);
        variable.write(or_abort(|| Interop::new(device)).map(Box::new));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_interop_use(
    place: *const Ident,
    thread: i32,
    variable: &mut Option<Box<Interop>>,
    _device: i32,
    count: i32,
    list: *const Dependence,
    _nowait: i32,
) {
    // SAFETY: by the crate's contract.
    unsafe { interop::wait_for(place, thread, count, list) };
    or_abort(|| variable.as_mut().map_or(Ok(()), |object| object.sync()));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_interop_destroy(
    place: *const Ident,
    thread: i32,
    variable: &mut Option<Box<Interop>>,
    device: i32,
    count: i32,
    list: *const Dependence,
    nowait: i32,
) {
    // SAFETY: by the crate's contract.
    unsafe { __tgt_interop_use(place, thread, variable, device, count, list, nowait) };
    *variable = None;
}

/// Gives a property if `as_wanted` takes its type, and otherwise says in `code` what it is.
fn get<T>(
    object: Option<&Interop>,
    id: c_int,
    code: *mut c_int,
    as_wanted: fn(Value) -> Option<T>,
) -> Option<T> {
    let property = object.ok_or(Code::Empty).and_then(|object| object.property(id).ok_or(Code::OutOfRange));
    let found = property.and_then(|property| property.value.ok_or(Code::NoValue)).and_then(|value| {
        as_wanted(value).ok_or(match value {
            Value::Int(_) => Code::TypeInt,
            Value::Pointer(_) => Code::TypePointer,
            Value::Text(_) => Code::TypeText,
        })
    });
    if !code.is_null() {
        // SAFETY: by the crate's contract.
        unsafe { code.write(found.as_ref().err().copied().unwrap_or(Code::Success) as c_int) };
    }
    found.ok()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_get_interop_int(object: Option<&Interop>, id: c_int, code: *mut c_int) -> isize {
    get(object, id, code, |value| if let Value::Int(number) = value { Some(number) } else { None })
        .unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_get_interop_ptr(object: Option<&Interop>, id: c_int, code: *mut c_int) -> usize {
    get(object, id, code, |value| if let Value::Pointer(handle) = value { Some(handle) } else { None })
        .unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn omp_get_interop_str(
    object: Option<&Interop>,
    id: c_int,
    code: *mut c_int,
) -> *const c_char {
    let text = get(object, id, code, |value| if let Value::Text(text) = value { Some(text) } else { None });
    text.map_or(ptr::null(), |text| text.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_name(object: Option<&Interop>, id: c_int) -> *const c_char {
    object.and_then(|object| object.property(id)).map_or(ptr::null(), |property| property.name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_type_desc(object: Option<&Interop>, id: c_int) -> *const c_char {
    let property = object.and_then(|object| object.property(id)).filter(|property| property.value.is_some());
    property.map_or(ptr::null(), |property| property.c_type.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_rc_desc(_object: Option<&Interop>, code: c_int) -> *const c_char {
    let meanings = [
        (Code::NoValue, c"the property has no value"),
        (Code::Success, c"success"),
        (Code::Empty, c"the object is omp_interop_none"),
        (Code::OutOfRange, c"there is no such property"),
        (Code::TypeInt, c"the property is an integer"),
        (Code::TypePointer, c"the property is a pointer"),
        (Code::TypeText, c"the property is a string"),
    ];
    meanings
        .iter()
        .find(|&&(known, _)| known as c_int == code)
        .map_or(c"another error", |(_, meaning)| meaning)
        .as_ptr()
}

/// The name under which libomp looks for [`omp_get_interop_rc_desc`].
#[unsafe(no_mangle)]
extern "C" fn omp_get_interop_rec_desc(object: Option<&Interop>, code: c_int) -> *const c_char {
    omp_get_interop_rc_desc(object, code)
}
