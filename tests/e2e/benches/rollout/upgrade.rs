//! Times an upgrade. There is no way back from one, so each run has a cluster of its own.

use std::collections::BTreeMap;
use std::time::Instant;

use kubeturn_e2e::{Cluster, Layout, Writer};

use crate::follow::follow;
use crate::report::{Run, Summary};

const OLD: &str = "1.33.4";
const NEW: &str = "1.34.3";

pub fn measure(runs: usize, is_by_hand: bool) -> Summary {
    Summary::of(&(0..runs).map(|_| run(is_by_hand)).collect::<Vec<_>>())
}

fn run(is_by_hand: bool) -> Run {
    let cluster =
        Cluster::start("bench-upgrade", &Layout { version: Some(OLD), is_thrifty: false, ..Layout::of(3, 1) });
    let spec = cluster.release(NEW);
    if !is_by_hand {
        cluster.install();
    }
    cluster.wait_healthy();
    let (outside, started) = (Writer::start(&cluster), Instant::now());
    let steps = if is_by_hand {
        cluster.lab(&["run", "upgrade-by-hand", NEW]);
        BTreeMap::new()
    } else {
        cluster.apply(&spec);
        let (status, steps) = follow(&cluster, started);
        assert_eq!(status.state, "Ready", "{}", status.message);
        steps
    };
    let run = Run { seconds: started.elapsed().as_secs_f64(), writes: outside.finish(), calls: None, steps };
    let who = if is_by_hand { "by hand" } else { "kubeturn" };
    cluster.say(&format!("== upgrade {who}: {:.1} s, {}", run.seconds, run.writes));
    run
}
