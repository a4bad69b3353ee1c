//! The `lq` binary. The program itself is in the library, where it can reach the private layers.

#[global_allocator]
static ALLOCATOR: queue::cli::ExitWhenExhausted = queue::cli::ExitWhenExhausted;

fn main() -> std::process::ExitCode {
    queue::cli::main()
}
