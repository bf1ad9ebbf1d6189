//! Runs controllers against a cluster, with faults between them.

use std::collections::VecDeque;
use std::rc::Rc;

use fastrand::Rng;
use kubeturn_core::rollout::campaigns::{self, Campaign};

use crate::api::Write;
use crate::cluster::START;
use crate::controller::{self, Controller, KINDS, Reading, Reconcile};
use crate::{Api, Cluster, Event, Fate, Faults, Misread, Violation, promises, trace};

/// How many versions of the API a stale read can go back: about one node's turn.
const STALEST: usize = 24;
const CONTROLLER_RESTART: i64 = 20;
/// Several times what the slowest rollout and its undo take.
const PATIENCE: i64 = 3600;
/// For this long after the workers have changed, the ledger remembers what a joining one may have read.
const LONGEST_JOIN: i64 = 15 * 60;
/// A controller that needs more in one tick is spinning.
const MOST_RECONCILES: usize = 50;

#[derive(Clone)]
pub struct Simulation {
    pub cluster: Cluster,
    pub faults: Faults,
    /// Those that the controllers run.
    pub campaigns: &'static [&'static dyn Campaign],
    /// Random specs also set `secretsEncryption`.
    pub rekeys: bool,
    /// How many writes the controllers have tried.
    pub writes: usize,
    /// How many reconciles they have begun.
    pub reconciles: usize,
    pub(crate) rng: Rng,
    seed: u64,
    controllers: Vec<Controller>,
    in_flight: Vec<(i64, Write)>,
    past: VecDeque<Rc<Api>>,
    /// How much of the trace has been checked.
    checked: usize,
}

#[derive(PartialEq)]
enum Reply {
    Done,
    Conflict,
    Error,
    Crashed,
}

impl Simulation {
    /// The nodes are `cp0` and up. The controller runs on none of them, and the last leads etcd.
    pub fn new(seed: u64, nodes: usize) -> Self {
        Self {
            cluster: Cluster::new(nodes),
            faults: Faults::default(),
            campaigns: campaigns::ALL,
            rekeys: false,
            writes: 0,
            reconciles: 0,
            rng: Rng::with_seed(seed),
            seed,
            controllers: vec![Controller::default()],
            in_flight: Vec::new(),
            past: VecDeque::new(),
            checked: 0,
        }
    }

    #[must_use]
    pub fn with_workers(mut self, count: usize) -> Self {
        self.cluster.add_workers(count);
        self
    }

    pub fn misread_next_reconcile(&mut self, misread: Misread) {
        self.faults.planned_misread = Some((self.reconciles, misread));
    }

    /// Leaves what has happened so far out of the trace.
    pub fn forget_trace(&mut self) {
        self.cluster.trace.clear();
        self.checked = 0;
    }

    /// Replaces the controllers with one on each of these nodes, all live at once.
    pub fn run_controllers_on(&mut self, nodes: &[&str]) {
        let on = |node: &&str| Controller { own_node: Some((*node).into()), ..Controller::default() };
        self.controllers = nodes.iter().map(on).collect();
    }

    pub fn tick(&mut self) -> Result<(), Violation> {
        self.cluster.step();
        self.check()?;
        if !self.cluster.api_is_up() {
            return Ok(());
        }
        let now = self.cluster.now;
        for (_, write) in self.in_flight.extract_if(.., |(due, _)| *due <= now).collect::<Vec<_>>() {
            self.cluster.write(write);
            self.check()?;
        }
        for _ in 0..MOST_RECONCILES {
            // All read before any writes, so that two controllers race on every step.
            let mut reconciles = Vec::new();
            for index in 0..self.controllers.len() {
                reconciles.extend(self.observe(index).map(|reconcile| (index, reconcile)));
            }
            if reconciles.is_empty() {
                return Ok(());
            }
            self.rng.shuffle(&mut reconciles);
            for (index, reconcile) in reconciles {
                match reconcile {
                    Ok(reconcile) => self.perform(index, &reconcile)?,
                    Err(misread) => self.give_up(index, misread)?,
                }
            }
        }
        Err(self.violation("the controller spins"))
    }

    pub fn run_for(&mut self, seconds: i64) -> Result<(), Violation> {
        let end = self.cluster.now + seconds;
        self.run_until(|cluster| cluster.now >= end)
    }

    pub fn run_until(&mut self, done: impl Fn(&Cluster) -> bool) -> Result<(), Violation> {
        let deadline = self.cluster.now + PATIENCE;
        while !done(&self.cluster) {
            if self.cluster.now > deadline {
                return Err(self.violation("it does not get there"));
            }
            self.tick()?;
        }
        Ok(())
    }

    /// Runs until nothing is in hand, and checks that it stays so.
    pub fn settle(&mut self) -> Result<(), Violation> {
        self.come_to_rest()?;
        if let Some(committed) = self.cluster.api.ledger.workers.committed_at {
            self.cluster.now = self.cluster.now.max(committed.as_second() - START.as_second() + LONGEST_JOIN);
            self.come_to_rest()?;
        }
        let writes = self.writes;
        // Past every deadline that could still be running.
        self.cluster.now += PATIENCE;
        self.tick()?;
        if self.writes != writes {
            return Err(self.violation("it writes again after it has settled"));
        }
        if self.cluster.api.is("Ready") {
            self.cluster.workers.values_mut().for_each(|worker| worker.has_surprised = false);
        }
        promises::settled(&self.cluster).map_err(|what| self.violation(what))
    }

    fn come_to_rest(&mut self) -> Result<(), Violation> {
        let deadline = self.cluster.now + PATIENCE;
        loop {
            let writes = self.writes;
            let was_at_rest = self.is_at_rest();
            self.tick()?;
            if was_at_rest && self.writes == writes && self.is_at_rest() {
                return Ok(());
            }
            if self.cluster.now > deadline {
                return Err(self.violation("it does not settle"));
            }
        }
    }

    fn is_at_rest(&self) -> bool {
        let all_have_looked = self.controllers.iter().all(|c| c.seen_version == self.cluster.api.version);
        all_have_looked && self.in_flight.is_empty() && promises::is_at_rest(&self.cluster)
    }

    /// Ticks once, and then until no write is on its way and every controller is back at work.
    pub fn ride_out_fault(&mut self) -> Result<(), Violation> {
        let deadline = self.cluster.now + PATIENCE;
        self.tick()?;
        while !self.in_flight.is_empty() || self.controllers.iter().any(|controller| controller.is_set_back) {
            if self.cluster.now > deadline {
                return Err(self.violation("it does not get over the fault"));
            }
            self.tick()?;
        }
        Ok(())
    }

    /// For two forks of one run that have ridden out their faults: whether both have done the same to the cluster at
    /// the same times, and the API holds the same records. From here on they then run alike.
    pub fn has_same_future(&self, other: &Self) -> bool {
        let (own, others) = (&self.cluster, &other.cluster);
        own.now == others.now
            && own.api.ledger == others.api.ledger
            && own.api.status() == others.api.status()
            && own.api.node_states == others.api.node_states
            && trace::deeds(&own.trace).eq(trace::deeds(&others.trace))
    }

    pub fn violation(&self, what: impl Into<String>) -> Violation {
        Violation { seed: self.seed, what: what.into(), trace: self.cluster.trace.clone() }
    }

    /// `None` if the controller is asleep.
    fn observe(&mut self, index: usize) -> Option<Result<Reconcile, Misread>> {
        let (controller, api, now) = (&mut self.controllers[index], &self.cluster.api, self.cluster.now);
        let (faults, rng) = (&self.faults, &mut self.rng);
        let has_news = controller.seen_version != api.version && rng.f64() >= faults.missed_event;
        if now < controller.deaf_until || (now < controller.sleeps_until && !has_news) {
            return None;
        }
        let is_stale = rng.f64() < faults.stale_read;
        let stale = rng.choice(KINDS).zip(rng.choice(&self.past)).filter(|_| is_stale);
        let stale = stale.map(|(kind, past)| (kind, &**past));
        let misread = faults.misread(self.reconciles, self.cluster.hosts.len(), rng);
        let watches_are_current = controller.watches.follow(api, now, || rng.f64() < faults.lagging_watch);
        let reconcile =
            controller.reconcile(&Reading { cluster: &self.cluster, stale, misread, faults }, self.campaigns);
        self.reconciles += 1;

        // A controller that has not seen all of the present is woken again.
        let has_seen_all = reconcile.as_ref().is_ok_and(Reconcile::has_read_all) && watches_are_current;
        controller.seen_version = if has_seen_all { stale.map_or(api.version, |(_, past)| past.version) } else { 0 };
        self.cluster.note(stale.map(|(kind, _)| Event::StaleRead(kind)));
        self.cluster.note((!watches_are_current).then_some(Event::WatchLags));
        self.cluster.note(reconcile.as_ref().err().copied().or(misread).map(Event::Misread));
        Some(reconcile)
    }

    /// Ends a reconcile that could not read the cluster.
    fn give_up(&mut self, index: usize, misread: Misread) -> Result<(), Violation> {
        let (controller, now) = (&mut self.controllers[index], self.cluster.now);
        controller.is_set_back = true;
        (controller.sleeps_until, controller.deaf_until) = (now, now + misread.blinds_for().unwrap_or(0));
        if misread == Misread::Forbidden
            && let Some(write) = controller::blindness(&self.cluster)
        {
            self.cluster.write(write);
        }
        self.check()
    }

    fn perform(&mut self, index: usize, reconcile: &Reconcile) -> Result<(), Violation> {
        let mut reply = Reply::Done;
        for writes in reconcile.effect_writes(|| self.faults.job_delay(&mut self.rng)) {
            match self.send(writes)? {
                Reply::Done => {}
                // Among several, a conflict only means that one node's watch was behind.
                Reply::Conflict if reconcile.has_several_effects() => {}
                failure => reply = failure,
            }
            if reply == Reply::Crashed {
                break;
            }
        }
        if matches!(reply, Reply::Done | Reply::Error) {
            let status = self.send(reconcile.status_writes(reply == Reply::Done))?;
            if matches!(status, Reply::Error | Reply::Crashed) {
                reply = status;
            }
        }
        let (controller, now) = (&mut self.controllers[index], self.cluster.now);
        if reply == Reply::Crashed {
            *controller = Controller { own_node: controller.own_node.take(), ..Controller::default() };
        }
        controller.is_set_back = reply != Reply::Done || !reconcile.has_read_all();
        (controller.sleeps_until, controller.deaf_until) = match reply {
            // A pause of one second is for effects whose results take until the next tick.
            Reply::Done if !reconcile.has_read_all() => (now, now + 1),
            Reply::Done => (now + reconcile.pause(), now + i64::from(reconcile.pause() == 1)),
            Reply::Conflict => (now, now),
            Reply::Error => (now, now + 1),
            Reply::Crashed => (now, now + CONTROLLER_RESTART),
        };
        Ok(())
    }

    /// Stops at the first write that does not succeed.
    fn send(&mut self, writes: Vec<Write>) -> Result<Reply, Violation> {
        for write in writes {
            if let Write::Status(status, _) = &write {
                promises::conditions(status).map_err(|what| self.violation(what))?;
            }
            if self.faults.refuses(&write) {
                return Ok(Reply::Error);
            }
            let fate = self.faults.fate(self.writes, &mut self.rng);
            self.writes += 1;
            self.cluster.note(fate.map(Event::Befell));
            let landed = match fate {
                Some(Fate::Crash) => return Ok(Reply::Crashed),
                Some(Fate::Delayed(seconds)) => {
                    self.in_flight.push((self.cluster.now + seconds, write));
                    return Ok(Reply::Error);
                }
                Some(Fate::LostReply) | None => self.cluster.write(write),
            };
            self.check()?;
            if fate.is_some() || !landed {
                return Ok(if fate.is_some() { Reply::Error } else { Reply::Conflict });
            }
        }
        Ok(Reply::Done)
    }

    fn check(&mut self) -> Result<(), Violation> {
        let cluster = &self.cluster;
        if self.faults.stale_read > 0.0 && self.past.front().is_none_or(|past| past.version != cluster.api.version) {
            self.past.push_front(Rc::new(cluster.api.clone()));
            self.past.truncate(STALEST);
        }
        let news = &cluster.trace[std::mem::replace(&mut self.checked, cluster.trace.len())..];
        let verdict = promises::always(cluster)
            .and_then(|()| news.iter().try_for_each(|(_, event)| promises::after(cluster, event)));
        verdict.map_err(|what| self.violation(what))
    }
}
