// A program with its own OMPT tool, which logs events as words. TOOL is "plain", "emi" or "both".
#include "check.h"
#include <dlfcn.h>
#include <omp-tools.h>
#include <stdarg.h>

static char events[4096], records[4096];
static int devices, finalized, loads, is_failing;
static ompt_id_t last_id, open_target;
static const void *region_address;
static void *allocated;
static ompt_device_t *traced;
static ompt_function_lookup_t find;
#define CALL(name, ...) ((name##_t)find(#name))(__VA_ARGS__)

static const char *const KINDS[] = {[1] = "target", "enter", "exit", "update", [9] = "target-nowait"};
static const char *const OPERATIONS[] = {[1] = "alloc", "to", "from", "delete", "associate", "disassociate"};

static void note(char *log, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(log + strlen(log), sizeof events - strlen(log), format, arguments);
  va_end(arguments);
}

static void expect(char *log, const char *wanted) {
  if (strcmp(log, wanted)) fprintf(stderr, "wanted: %s\nlogged: %s\n", wanted, log);
  CHECK(!strcmp(log, wanted));
  *log = 0;
}

static void check_in_program(const void *address) {
  Dl_info theirs, ours;
  CHECK(dladdr(address, &theirs) && dladdr(expect, &ours) && theirs.dli_fbase == ours.dli_fbase);
}

static void check_operation(int kind, void *from, int from_device, void *to, int to_device, size_t bytes, const void *caller) {
  int host = omp_get_initial_device();
  check_in_program(caller);
  CHECK(!open_target || caller == region_address);
  if (kind == ompt_target_data_alloc) allocated = to;
  if (kind == ompt_target_data_delete) CHECK(from == allocated && from_device == 0);
  else if (kind == ompt_target_data_transfer_from_device) CHECK(from == allocated && from_device == 0 && to_device == host);
  else CHECK(to == allocated && to && from_device == host && to_device == 0);
  CHECK(bytes == (kind == ompt_target_data_delete || kind == ompt_target_data_disassociate ? 0 : 400));
}

static void on_target(ompt_target_t kind, ompt_scope_endpoint_t endpoint, int device, ompt_data_t *task, ompt_id_t id, const void *caller) {
  check_in_program(caller);
  CHECK(device == 0 && task && loads == 1 && id == (endpoint == ompt_scope_begin ? ++last_id : open_target));
  open_target = endpoint == ompt_scope_begin ? id : 0, region_address = caller;
  note(events, endpoint == ompt_scope_begin ? "%s( " : ") ", KINDS[kind]);
}

static void on_data(ompt_id_t target, ompt_id_t id, ompt_target_data_op_t kind, void *from, int from_device, void *to, int to_device, size_t bytes, const void *caller) {
  // The plain form has no callback for an allocation that failed.
  if (is_failing && id == last_id + 2) last_id++;
  CHECK(target == open_target && id == ++last_id);
  if (!is_failing) check_operation(kind, from, from_device, to, to_device, bytes, caller);
  note(events, "%s ", OPERATIONS[kind]);
}

static void on_submit(ompt_id_t target, ompt_id_t id, unsigned teams) {
  CHECK(target == open_target && id == ++last_id);
  note(events, "submit%u ", teams);
}

static void on_target_emi(ompt_target_t kind, ompt_scope_endpoint_t endpoint, int device, ompt_data_t *task, ompt_data_t *target_task, ompt_data_t *target, const void *caller) {
  if (endpoint == ompt_scope_begin) target->value = last_id + 1;
  on_target(kind, endpoint, device, task, target->value, caller);
}

// The end of an operation must bring back the id that its begin stored, with nothing in between.
static int is_end(ompt_scope_endpoint_t endpoint, ompt_id_t *id) {
  static int is_open;
  CHECK(is_open == (endpoint == ompt_scope_end));
  if ((is_open = !is_open)) *id = last_id + 1;
  return !is_open;
}

static void on_data_emi(ompt_scope_endpoint_t endpoint, ompt_data_t *target_task, ompt_data_t *target, ompt_id_t *id, ompt_target_data_op_t kind, void *from, int from_device, void *to, int to_device, size_t bytes, const void *caller) {
  if (is_end(endpoint, id)) on_data(target->value, *id, kind, from, from_device, to, to_device, bytes, caller);
}

static void on_submit_emi(ompt_scope_endpoint_t endpoint, ompt_data_t *target, ompt_id_t *id, unsigned teams) {
  if (is_end(endpoint, id)) on_submit(target->value, *id, teams);
}

// Small, so that a flush needs several.
static void on_request(int device, ompt_buffer_t **buffer, size_t *bytes) {
  *buffer = malloc(*bytes = 3 * sizeof(ompt_record_ompt_t) + 5);
}

static ompt_device_time_t last_time;

static void on_complete(int device, ompt_buffer_t *buffer, size_t bytes, ompt_buffer_cursor_t cursor, int is_ours) {
  do {
    CHECK(CALL(ompt_get_record_type, buffer, cursor) == ompt_record_ompt);
    ompt_record_ompt_t *record = CALL(ompt_get_record_ompt, buffer, cursor);
    ompt_device_time_t end = record->time;
    CHECK(record->time >= last_time && record->target_id);
    if (record->type == ompt_callback_target) {
      note(records, record->record.target.endpoint == ompt_scope_begin ? "%s( " : ") ", KINDS[record->record.target.kind]);
    } else if (record->type == ompt_callback_target_data_op) {
      note(records, "%s%zu ", OPERATIONS[record->record.target_data_op.optype], record->record.target_data_op.bytes);
      end = record->record.target_data_op.end_time;
    } else {
      note(records, "kernel%u ", record->record.target_kernel.granted_num_teams);
      end = record->record.target_kernel.end_time;
      CHECK(end > record->time);
    }
    CHECK((last_time = end) >= record->time);
  } while (CALL(ompt_advance_buffer_cursor, traced, buffer, bytes, cursor, &cursor));
  if (is_ours) free(buffer);
}

static void on_initialize(int device, const char *type, ompt_device_t *handle, ompt_function_lookup_t lookup, const char *documentation) {
  CHECK(device == devices++ && *type);
  if (device == 0) traced = handle, find = lookup;
}

static void on_load(int device, const char *file, int64_t offset, void *in_file, size_t bytes, void *on_host, void *there, uint64_t id) {
  CHECK(device == 0 && devices > 0 && bytes > 0 && !memcmp(on_host, "\x7f" "ELF", 4) && strstr(file, "tool"));
  loads++;
}

static void on_finalize(int device) { CHECK(device == finalized++); }

static int initialize(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
#define SET(event, function) CHECK(set(ompt_callback_##event, (ompt_callback_t)function) == ompt_set_always)
  SET(device_initialize, on_initialize);
  SET(device_load, on_load);
  SET(device_finalize, on_finalize);
  if (strcmp(getenv("TOOL"), "emi")) {
    SET(target, on_target);
    SET(target_data_op, on_data);
    SET(target_submit, on_submit);
  }
  if (strcmp(getenv("TOOL"), "plain")) {
    SET(target_emi, on_target_emi);
    SET(target_data_op_emi, on_data_emi);
    SET(target_submit_emi, on_submit_emi);
  }
  return 1;
}

static int has_ended;

static void finalize(ompt_data_t *data) {
  CHECK(has_ended && finalized == devices);
  puts("ok");
}

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t tool = {initialize, finalize};
  return &tool;
}

static int a[100];

static void bump(void) {
#pragma omp target map(tofrom : a)
  a[0]++;
}

static void callbacks(void) {
  bump();
  expect(events, "target( alloc to submit1 from delete ) ");
#pragma omp target data map(from : a)
  {
#pragma omp target update to(a)
#pragma omp target teams num_teams(2)
    a[1] = 1;
  }
  expect(events, "enter( alloc ) update( to ) target( submit2 ) exit( from delete ) ");
#pragma omp target nowait
  {}
#pragma omp taskwait
  expect(events, strcmp(getenv("TOOL"), "plain") ? "target-nowait( submit1 ) " : "target( submit1 ) ");
  void *there = omp_target_alloc(sizeof a, 0);
  omp_target_memcpy(there, a, sizeof a, 0, 0, 0, omp_get_initial_device());
  omp_target_associate_ptr(a, there, sizeof a, 0, 0);
  omp_target_disassociate_ptr(a, 0);
  omp_target_free(there, 0);
  expect(events, "alloc to associate disassociate delete ");
}

// An operation that fails still ends, or the next one's begin would find it open.
static void failures(void) {
  is_failing = 1;
  CHECK(!omp_target_alloc((size_t)1 << 60, 0) && omp_target_disassociate_ptr(a, 0));
  is_failing = 0;
  expect(events, strcmp(getenv("TOOL"), "plain") ? "alloc disassociate " : "disassociate ");
}

static void tracing(void) {
  CHECK(CALL(ompt_set_trace_ompt, traced, 1, 0) == ompt_set_always);
  CHECK(CALL(ompt_set_trace_ompt, traced, 1, ompt_callback_work) == ompt_set_never);
  CHECK(CALL(ompt_start_trace, traced, on_request, on_complete) && CALL(ompt_get_device_num_procs, traced) > 0);
  last_time = CALL(ompt_get_device_time, traced);
  bump();
  CHECK(CALL(ompt_flush_trace, traced) && last_time <= CALL(ompt_get_device_time, traced));
  expect(records, "target( alloc400 to400 kernel1 from400 delete0 ) ");
  double ago = omp_get_wtime() - CALL(ompt_translate_time, traced, last_time);
  CHECK(ago > -60 && ago < 60);
  CALL(ompt_pause_trace, traced, 1);
  bump();
  CALL(ompt_pause_trace, traced, 0);
  CALL(ompt_set_trace_ompt, traced, 0, ompt_callback_target_data_op);
  bump();
  CHECK(CALL(ompt_stop_trace, traced));
  bump();
  CALL(ompt_flush_trace, traced);
  expect(records, "target( kernel1 ) ");
}

int main(void) {
  CHECK(devices > 0 && devices == omp_get_num_devices());
  callbacks();
  failures();
  tracing();
  has_ended = a[0] == 5;
}
