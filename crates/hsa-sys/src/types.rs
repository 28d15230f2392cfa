//! Handles, structures and callbacks, for 64-bit hosts.

use std::ffi::c_void;

use crate::{hsa_amd_event_type_t, hsa_amd_pointer_type_t, hsa_status_t};

macro_rules! structs {
    ($($type:ident { $($field:ident: $field_type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $type { $(pub $field: $field_type),* }
        )*
        /// Each structure's name and size, and the name, offset and size of its fields.
        #[cfg(test)]
        #[allow(clippy::type_complexity)]
        pub(crate) const STRUCTS: &[(&str, usize, &[(&str, usize, usize)])] = &[$((
            stringify!($type),
            size_of::<$type>(),
            &[$((stringify!($field), std::mem::offset_of!($type, $field), size_of::<$field_type>())),*],
        )),*];
    };
}

// A field that is a pointer in C but an address on the GPU is a `u64`.
structs! {
    hsa_agent_t { handle: u64 }
    hsa_isa_t { handle: u64 }
    hsa_signal_t { handle: u64 }
    hsa_amd_memory_pool_t { handle: u64 }
    hsa_code_object_reader_t { handle: u64 }
    hsa_loaded_code_object_t { handle: u64 }
    hsa_executable_t { handle: u64 }
    hsa_executable_symbol_t { handle: u64 }
    hsa_queue_t {
        r#type: u32,
        features: u32,
        base_address: *mut c_void,
        doorbell_signal: hsa_signal_t,
        size: u32,
        reserved1: u32,
        id: u64,
    }
    hsa_kernel_dispatch_packet_t {
        header: u16,
        setup: u16,
        workgroup_size_x: u16,
        workgroup_size_y: u16,
        workgroup_size_z: u16,
        reserved0: u16,
        grid_size_x: u32,
        grid_size_y: u32,
        grid_size_z: u32,
        private_segment_size: u32,
        group_segment_size: u32,
        kernel_object: u64,
        kernarg_address: u64,
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }
    hsa_barrier_and_packet_t {
        header: u16,
        reserved0: u16,
        reserved1: u32,
        dep_signal: [hsa_signal_t; 5],
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }
    hsa_amd_pointer_info_t {
        size: u32,
        r#type: hsa_amd_pointer_type_t,
        agentBaseAddress: u64,
        hostBaseAddress: u64,
        sizeInBytes: usize,
        userData: u64,
        agentOwner: hsa_agent_t,
        global_flags: u32,
    }
    hsa_amd_profiling_dispatch_time_t { start: u64, end: u64 }
    hsa_amd_gpu_memory_fault_info_t { agent: hsa_agent_t, virtual_address: u64, fault_reason_mask: u32 }
    // In C the second field is a union, all of whose members start with the agent.
    hsa_amd_event_t { event_type: hsa_amd_event_type_t, memory_fault: hsa_amd_gpu_memory_fault_info_t }
}

/// The start of the structure of this name in `amd_hsa_queue.h`.
#[repr(C)]
pub struct amd_queue_t {
    pub hsa_queue: hsa_queue_t,
    reserved: [u32; 6],
    pub group_segment_aperture_base_hi: u32,
    pub private_segment_aperture_base_hi: u32,
}

pub type Allocator = Option<unsafe extern "C" fn(size: usize) -> *mut c_void>;
/// Called by the `iterate` functions with each item.
pub type Visitor<T> = unsafe extern "C" fn(item: T, data: *mut c_void) -> hsa_status_t;
pub type QueueErrorHandler =
    unsafe extern "C" fn(status: hsa_status_t, source: *mut hsa_queue_t, data: *mut c_void);
pub type hsa_amd_system_event_callback_t =
    unsafe extern "C" fn(event: *const hsa_amd_event_t, data: *mut c_void) -> hsa_status_t;
