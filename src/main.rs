//! The `omptgt` program.

#[global_allocator]
static ALLOCATOR: omptgt::cmd::Allocator = omptgt::cmd::Allocator;

fn main() -> std::process::ExitCode {
    omptgt::cmd::main()
}
