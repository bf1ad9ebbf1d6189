//! Runs groups side by side, and starts the next as soon as there is room for it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex};
use std::thread;

/// Groups start in the order given. One that is larger than the whole `room` runs alone.
pub(super) fn run<G: Send, R: Send>(
    groups: Vec<G>,
    room: usize,
    size_of: impl Fn(&G) -> usize,
    run_one: impl Fn(G) -> R + Sync,
) -> Vec<R> {
    let (taken, freed) = (Mutex::new(0), Condvar::new());
    let lock = || taken.lock().expect("another thread failed");
    let run_and_free = |group, size| {
        // A panic must free the room too, or the rest would wait for ever.
        let result = catch_unwind(AssertUnwindSafe(|| run_one(group)));
        *lock() -= size;
        freed.notify_one();
        result.expect("a group failed")
    };
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for group in groups {
            let size = size_of(&group);
            let is_full = |taken: &mut usize| *taken > 0 && *taken + size > room;
            *freed.wait_while(lock(), is_full).expect("another thread failed") += size;
            threads.push(scope.spawn(move || run_and_free(group, size)));
        }
        threads.into_iter().map(|thread| thread.join().expect("a group failed")).collect()
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn groups_share_the_room_and_a_large_one_runs_alone() {
        let (pair, running) = (Barrier::new(2), AtomicUsize::new(0));
        let run_one = |size: usize| {
            running.fetch_add(size, Ordering::SeqCst);
            let meet = || (size < 5).then(|| pair.wait());
            meet();
            let seen = running.load(Ordering::SeqCst);
            meet();
            running.fetch_sub(size, Ordering::SeqCst);
            seen
        };
        assert_eq!(run(vec![1, 2, 5, 2, 1], 3, |size| *size, run_one), [3, 3, 5, 3, 3]);
    }
}
