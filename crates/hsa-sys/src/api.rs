//! The functions, and the loader that finds them.

use std::ffi::{OsStr, c_char, c_int, c_void};

use libloading::Library;

use crate::*;

macro_rules! functions {
    ($(fn $name:ident($($parameter:ident: $type:ty),* $(,)?) -> $result:ty;)*) => {
        /// The runtime's entry points. All of them exist from ROCm 5.2 on.
        pub struct Api {
            $($name: unsafe extern "C" fn($($type),*) -> $result,)*
            library: Library,
        }

        #[allow(clippy::too_many_arguments)]
        impl Api {
            /// Loads a library by name or path, and fails if it lacks any function.
            ///
            /// # Safety
            /// The library is an HSA runtime. Loading runs its constructors.
            pub unsafe fn load(library: &OsStr) -> Result<Self, libloading::Error> {
                // SAFETY: the caller's promise; `declarations_match_the_c_headers` checks the signatures.
                unsafe {
                    let library = Library::new(library)?;
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* library })
                }
            }

            /// Whether the library has a function that is not declared here, which tells releases apart.
            pub fn has(&self, name: &str) -> bool {
                // SAFETY: the address is not used.
                unsafe { self.library.get::<*const c_void>(name).is_ok() }
            }

            $(
                /// # Safety
                /// The C function's contract applies.
                #[inline]
                pub unsafe fn $name(&self, $($parameter: $type),*) -> $result {
                    // SAFETY: the caller's promise.
                    unsafe { (self.$name)($($parameter),*) }
                }
            )*
        }

        /// Each function's name, result type and parameter types.
        #[cfg(test)]
        pub(crate) const FUNCTIONS: &[(&str, &str, &[&str])] =
            &[$((stringify!($name), stringify!($result), &[$(stringify!($type)),*])),*];
    };
}

functions! {
    fn hsa_init() -> hsa_status_t;
    fn hsa_status_string(status: hsa_status_t, text: *mut *const c_char) -> hsa_status_t;
    fn hsa_system_get_info(attribute: hsa_system_info_t, value: *mut c_void) -> hsa_status_t;
    fn hsa_amd_register_system_event_handler(handler: hsa_amd_system_event_callback_t, data: *mut c_void) -> hsa_status_t;

    fn hsa_iterate_agents(visit: Visitor<hsa_agent_t>, data: *mut c_void) -> hsa_status_t;
    fn hsa_agent_get_info(agent: hsa_agent_t, attribute: hsa_agent_info_t, value: *mut c_void) -> hsa_status_t;
    fn hsa_agent_iterate_isas(agent: hsa_agent_t, visit: Visitor<hsa_isa_t>, data: *mut c_void) -> hsa_status_t;
    fn hsa_isa_get_info_alt(isa: hsa_isa_t, attribute: hsa_isa_info_t, value: *mut c_void) -> hsa_status_t;

    fn hsa_amd_agent_iterate_memory_pools(
        agent: hsa_agent_t, visit: Visitor<hsa_amd_memory_pool_t>, data: *mut c_void,
    ) -> hsa_status_t;
    fn hsa_amd_memory_pool_get_info(
        pool: hsa_amd_memory_pool_t, attribute: hsa_amd_memory_pool_info_t, value: *mut c_void,
    ) -> hsa_status_t;
    fn hsa_amd_agent_memory_pool_get_info(
        agent: hsa_agent_t, pool: hsa_amd_memory_pool_t, attribute: hsa_amd_agent_memory_pool_info_t,
        value: *mut c_void,
    ) -> hsa_status_t;
    fn hsa_amd_memory_pool_allocate(
        pool: hsa_amd_memory_pool_t, size: usize, flags: u32, pointer: *mut *mut c_void,
    ) -> hsa_status_t;
    fn hsa_amd_memory_pool_free(pointer: *mut c_void) -> hsa_status_t;
    fn hsa_amd_agents_allow_access(
        count: u32, agents: *const hsa_agent_t, flags: *const u32, pointer: *const c_void,
    ) -> hsa_status_t;
    fn hsa_amd_pointer_info(
        pointer: *const c_void, info: *mut hsa_amd_pointer_info_t, allocate: Allocator, agent_count: *mut u32,
        agents: *mut *mut hsa_agent_t,
    ) -> hsa_status_t;
    fn hsa_amd_memory_lock(
        host: *mut c_void, size: usize, agents: *mut hsa_agent_t, count: c_int, device: *mut *mut c_void,
    ) -> hsa_status_t;
    fn hsa_amd_memory_unlock(host: *mut c_void) -> hsa_status_t;
    fn hsa_amd_memory_async_copy(
        to: *mut c_void, to_agent: hsa_agent_t, from: *const c_void, from_agent: hsa_agent_t, size: usize,
        dependency_count: u32, dependencies: *const hsa_signal_t, completion: hsa_signal_t,
    ) -> hsa_status_t;

    fn hsa_signal_create(
        value: i64, consumer_count: u32, consumers: *const hsa_agent_t, signal: *mut hsa_signal_t,
    ) -> hsa_status_t;
    fn hsa_signal_destroy(signal: hsa_signal_t) -> hsa_status_t;
    fn hsa_signal_load_scacquire(signal: hsa_signal_t) -> i64;
    fn hsa_signal_store_screlease(signal: hsa_signal_t, value: i64) -> ();
    fn hsa_signal_silent_store_relaxed(signal: hsa_signal_t, value: i64) -> ();
    fn hsa_signal_wait_scacquire(
        signal: hsa_signal_t, condition: hsa_signal_condition_t, value: i64, timeout: u64, state: hsa_wait_state_t,
    ) -> i64;

    fn hsa_queue_create(
        agent: hsa_agent_t, size: u32, kind: u32, on_error: QueueErrorHandler, data: *mut c_void,
        private_segment_size: u32, group_segment_size: u32, queue: *mut *mut hsa_queue_t,
    ) -> hsa_status_t;
    fn hsa_queue_destroy(queue: *mut hsa_queue_t) -> hsa_status_t;
    fn hsa_queue_load_read_index_scacquire(queue: *const hsa_queue_t) -> u64;
    fn hsa_queue_load_write_index_relaxed(queue: *const hsa_queue_t) -> u64;
    fn hsa_queue_add_write_index_relaxed(queue: *const hsa_queue_t, amount: u64) -> u64;
    fn hsa_amd_profiling_set_profiler_enabled(queue: *mut hsa_queue_t, enable: c_int) -> hsa_status_t;
    fn hsa_amd_profiling_get_dispatch_time(
        agent: hsa_agent_t, signal: hsa_signal_t, time: *mut hsa_amd_profiling_dispatch_time_t,
    ) -> hsa_status_t;

    fn hsa_code_object_reader_create_from_memory(
        code: *const c_void, size: usize, reader: *mut hsa_code_object_reader_t,
    ) -> hsa_status_t;
    fn hsa_code_object_reader_destroy(reader: hsa_code_object_reader_t) -> hsa_status_t;
    fn hsa_executable_create_alt(
        profile: hsa_profile_t, rounding: hsa_default_float_rounding_mode_t, options: *const c_char,
        executable: *mut hsa_executable_t,
    ) -> hsa_status_t;
    fn hsa_executable_load_agent_code_object(
        executable: hsa_executable_t, agent: hsa_agent_t, reader: hsa_code_object_reader_t, options: *const c_char,
        loaded: *mut hsa_loaded_code_object_t,
    ) -> hsa_status_t;
    fn hsa_executable_freeze(executable: hsa_executable_t, options: *const c_char) -> hsa_status_t;
    fn hsa_executable_destroy(executable: hsa_executable_t) -> hsa_status_t;
    fn hsa_executable_get_symbol_by_name(
        executable: hsa_executable_t, name: *const c_char, agent: *const hsa_agent_t,
        symbol: *mut hsa_executable_symbol_t,
    ) -> hsa_status_t;
    fn hsa_executable_symbol_get_info(
        symbol: hsa_executable_symbol_t, attribute: hsa_executable_symbol_info_t, value: *mut c_void,
    ) -> hsa_status_t;
}
