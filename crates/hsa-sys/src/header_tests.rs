//! Turns every declaration into a C assertion, and compiles those against ROCr's headers.

use std::mem::offset_of;
use std::path::PathBuf;
use std::process::{Command, Output};

use crate::api::FUNCTIONS;
use crate::constants::CONSTANTS;
use crate::types::{STRUCTS, amd_queue_t};

const PRELUDE: &str = "
#include <hsa/amd_hsa_queue.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <stddef.h>
typedef void c_void;
typedef char c_char;
typedef int c_int;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int64_t i64;
typedef size_t usize;
typedef void (*QueueErrorHandler)(hsa_status_t, hsa_queue_t *, void *);
typedef void *(*Allocator)(size_t);
#define CHECK(condition) _Static_assert(condition, #condition);
";

fn c_type(rust: &str) -> String {
    if let Some(target) = rust.strip_prefix("*mut ") {
        format!("{} *", c_type(target))
    } else if let Some(target) = rust.strip_prefix("*const ") {
        format!("{} const *", c_type(target))
    } else if let Some(item) = rust.strip_prefix("Visitor<") {
        format!("hsa_status_t (*)({}, void *)", item.trim_end_matches('>'))
    } else {
        rust.replace("()", "void")
    }
}

fn conditions() -> Vec<String> {
    let mut conditions = Vec::new();
    for (kind, name, value) in CONSTANTS {
        conditions.push(format!("(u32){name} == {value}u && sizeof({kind}) == 4"));
    }
    for (name, size, fields) in STRUCTS {
        conditions.push(format!("sizeof({name}) == {size}"));
        for (field, offset, size) in *fields {
            let field = field.trim_start_matches("r#");
            conditions.push(format!(
                "offsetof({name}, {field}) == {offset} && sizeof((({name} *)0)->{field}) == {size}"
            ));
        }
    }
    for (field, offset) in [
        ("group_segment_aperture_base_hi", offset_of!(amd_queue_t, group_segment_aperture_base_hi)),
        ("private_segment_aperture_base_hi", offset_of!(amd_queue_t, private_segment_aperture_base_hi)),
    ] {
        conditions.push(format!("offsetof(amd_queue_t, {field}) == {offset}"));
    }
    for (name, result, parameters) in FUNCTIONS {
        let parameters: Vec<_> = parameters.iter().map(|parameter| c_type(parameter)).collect();
        let parameters = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
        conditions.push(format!(
            "__builtin_types_compatible_p(__typeof__({name}), {}({parameters}))",
            c_type(result)
        ));
    }
    conditions
}

fn compile(conditions: &[String]) -> Output {
    let prefix = PathBuf::from(std::env::var_os("OMPTGT_ROCR").unwrap_or("/usr".into()));
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    let checks: String = conditions.iter().map(|condition| format!("CHECK(({condition}))\n")).collect();
    std::fs::write(&source, PRELUDE.to_owned() + &checks).unwrap();
    Command::new("cc")
        .arg("-fsyntax-only")
        .arg("-I")
        .arg(prefix.join("include"))
        .arg(source.path())
        .output()
        .unwrap()
}

#[test]
#[ignore = "needs the headers of ROCr 6.3 or later, in the prefix OMPTGT_ROCR or in /usr"]
fn declarations_match_the_c_headers() {
    let output = compile(&conditions());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let wrong =
        compile(&["__builtin_types_compatible_p(__typeof__(hsa_signal_destroy), u32(hsa_agent_t))".into()]);
    assert!(!wrong.status.success(), "the compiler accepts a wrong signature");
}
