//! The `omptgt` program.

fn main() -> std::process::ExitCode {
    omptgt::cmd::main()
}
