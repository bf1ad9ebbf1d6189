//! Whether a package manager owns a file. It would put its own version back over kubeturn's at any time.

use std::path::Path;

use crate::host;

/// The manager's name.
pub async fn owner(path: &Path) -> Option<&'static str> {
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    for (manager, program, question) in [("dpkg", "dpkg-query", "--search"), ("rpm", "rpm", "-qf")] {
        for path in [path, &real] {
            if host::output(host::command(program).arg(question).arg(path)).await.is_ok() {
                return Some(manager);
            }
        }
    }
    None
}
