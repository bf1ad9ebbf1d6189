//! The `kubeturn` program.

mod start;

use std::process::ExitCode;

fn main() -> ExitCode {
    start::before_any_thread();
    run()
}

#[tokio::main(flavor = "current_thread")]
async fn run() -> ExitCode {
    kubeturn::run().await
}
