//! Properties of the parsers that kubeturn has of its own. Each run tries the same cases.
#![allow(clippy::unwrap_used)]

mod corefile;
mod flags;
mod times;
mod units;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// `PROPTEST_CASES` makes a run longer.
fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Text made of a syntax's own pieces, which reaches further into a parser than random letters do.
fn soup(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(select(pieces), 0..most).prop_map(|pieces| pieces.concat())
}
