//! What can go wrong between a controller and the API.

use fastrand::Rng;

/// What becomes of one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The controller dies just before it.
    Crash,
    /// It lands, and the controller sees an error.
    LostReply,
    /// The controller sees an error, and it arrives this many seconds later.
    Delayed(i64),
}

/// Each rate is a probability. The default is a faultless API.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub write: f64,
    pub stale_read: f64,
    pub missed_event: f64,
    pub late_job: f64,
    /// The fate of the write with this number.
    pub planned: Option<(usize, Fate)>,
}

impl Faults {
    pub(crate) fn fate(&self, write: usize, rng: &mut Rng) -> Option<Fate> {
        match self.planned {
            Some((number, fate)) if number == write => Some(fate),
            _ if rng.f64() >= self.write => None,
            _ => Some([Fate::Crash, Fate::LostReply, Fate::Delayed(rng.i64(1..200))][rng.usize(..3)]),
        }
    }

    /// Seconds until a new Job's pod runs. The longest outlast an errand's deadline.
    pub(crate) fn job_delay(&self, rng: &mut Rng) -> i64 {
        if rng.f64() < self.late_job { rng.i64(10..300) } else { 0 }
    }
}
