//! Runs as many groups side by side as the machine can carry.
//!
//! Even an idle control-plane node takes a tenth of a core, so they are what is counted.

use std::sync::mpsc;
use std::thread;

use super::group::Group;
use super::memory::Memory;
use super::summary::Row;

pub(super) fn run(mut waiting: Vec<Group>, most_planes: usize, memory: &Memory) -> Vec<Row> {
    let (sender, ended) = mpsc::channel();
    let (mut rows, mut running) = (Vec::new(), 0);
    thread::scope(|scope| {
        while running > 0 || !waiting.is_empty() {
            let sizes: Vec<_> = waiting.iter().map(|group| group.layout.planes).collect();
            if let Some(index) = first_that_fits(&sizes, running, most_planes) {
                let (group, sender) = (waiting.remove(index), sender.clone());
                running += group.layout.planes;
                scope.spawn(move || sender.send((group.layout.planes, group.run(memory))));
            } else {
                let (planes, results) = ended.recv().expect("no group is running");
                running -= planes;
                rows.extend(results);
            }
        }
    });
    rows
}

/// A group that is too large for the limit runs alone.
fn first_that_fits(sizes: &[usize], running: usize, most: usize) -> Option<usize> {
    sizes.iter().position(|size| running == 0 || running + size <= most)
}

#[cfg(test)]
mod tests {
    use super::first_that_fits;

    #[test]
    fn small_groups_fill_the_room_that_a_large_one_leaves() {
        assert_eq!(first_that_fits(&[3, 1], 0, 5), Some(0));
        assert_eq!(first_that_fits(&[3, 1], 3, 5), Some(1));
        assert_eq!(first_that_fits(&[3, 1], 5, 5), None);
        assert_eq!(first_that_fits(&[3], 0, 1), Some(0));
    }
}
