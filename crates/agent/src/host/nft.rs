//! Runs `nft`.

use anyhow::Result;

use crate::{host, layout};

pub fn is_installed() -> bool {
    host::find_program("nft").is_some()
}

async fn run(flags: &[&str], script: &str) -> Result<()> {
    host::private_folder(layout::RUN)?;
    let file = tempfile::NamedTempFile::new_in(layout::RUN)?;
    std::fs::write(&file, script)?;
    host::output(host::command("nft").args(flags).arg("-f").arg(file.path())).await.map(drop)
}

/// Changes nothing.
pub async fn check(rules: &str) -> Result<()> {
    run(&["--check"], rules).await
}

/// The `rules` take the place of whatever the `table` held, in one step.
pub async fn replace(table: &str, rules: &str) -> Result<()> {
    // Deleting a table that is not there is an error.
    run(&[], &format!("table {table} {{}}\ndelete table {table}\n{rules}")).await
}

/// Its empty chains keep translating the connections that it has.
pub async fn empty(table: &str) -> Result<()> {
    run(&[], &format!("flush table {table}\n")).await
}

pub async fn delete(table: &str) -> Result<()> {
    if is_installed() { replace(table, "").await } else { Ok(()) }
}

pub async fn list(table: &str) -> Result<String> {
    host::output(host::command("nft").args(["list", "table"]).args(table.split(' '))).await
}

/// Every rule on the host, without the elements of sets.
pub async fn list_all() -> Result<String> {
    host::output(host::command("nft").args(["--terse", "--numeric", "list", "ruleset"])).await
}
