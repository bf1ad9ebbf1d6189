//! Runs a few groups side by side, and starts the next whenever one ends.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::thread;

/// Groups start in the order given. The results are in no order.
pub(super) fn run<G: Send, R: Send>(groups: Vec<G>, at_once: NonZeroUsize, run_one: impl Fn(G) -> R + Sync) -> Vec<R> {
    let waiting = Mutex::new(groups.into_iter());
    let next = || waiting.lock().expect("another thread failed").next();
    let take_turns = || std::iter::from_fn(next).map(&run_one).collect::<Vec<_>>();
    thread::scope(|scope| {
        let threads: Vec<_> = (0..at_once.get()).map(|_| scope.spawn(take_turns)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a group failed")).collect()
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_group_runs_once_and_two_run_at_a_time() {
        let both = Barrier::new(2);
        let results = run(vec![1, 2, 3, 4], NonZeroUsize::new(2).unwrap(), |group| {
            both.wait();
            (group, thread::current().id())
        });
        let (mut groups, threads): (Vec<_>, HashSet<_>) = results.into_iter().unzip();
        groups.sort_unstable();
        assert_eq!((groups, threads.len()), (vec![1, 2, 3, 4], 2));
    }
}
